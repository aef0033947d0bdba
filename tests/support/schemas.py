"""Random schemas, each with a value that fits it. Every value that they allow is short."""

KEYS = ["a", "city", "max_size", "root", "space", "string", "é", "two words", "x-y", "a.b", "name"]
_CHARACTERS = [
    *((r"\d", "7"), (r"\w", "_"), (r"\s", "\n"), (r"\S", '"'), (".", "\\"), ("[a-f]", "c"), ("[^a-z]", "é")),
    *((r"[\w.-]", "-"), (r"\.", "."), ("x", "x"), ("-", "-"), ("é", "é"), (r"\$", "$"), (r"[\]\[]", "]"), ("/", "/")),
]
_REPEATS = [("", 1), ("", 1), ("?", 0), ("{2}", 2), ("{1,3}", 3), ("{0,2}?", 1)]


def random_pattern(rng):
    def sequence(depth):
        pattern = text = ""
        for _ in range(rng.randint(1, 3)):
            atom, sample = rng.choice(_CHARACTERS)
            if depth and rng.random() < 0.25:
                (first, sample), (second, _) = sequence(depth - 1), sequence(depth - 1)
                atom = f"({rng.choice(['', '?:'])}{first}|{second})"
            sign, times = rng.choice(_REPEATS)
            pattern, text = pattern + atom + sign, text + sample * times
        return pattern, text

    pattern, text = sequence(1)
    return f"^{pattern}$", text


def random_object(rng, depth=2, keys=KEYS):
    members = {key: random_schema(rng, depth) for key in rng.sample(keys, rng.randint(1, 3))}
    required = [key for key in members if rng.random() < 0.8]
    properties = {key: schema for key, (schema, _) in members.items()}
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    return schema, {key: value for key, (_, value) in members.items()}


def random_schema(rng, depth=2):
    low = rng.randint(-30, 300)
    match rng.randrange(11 if depth else 8):
        case 0:
            return {"type": "boolean"}, rng.random() < 0.5
        case 1:
            return {"type": "integer", "minimum": low, "exclusiveMaximum": low + rng.randint(1, 120)}, low
        case 2:
            return {"type": "integer", "minimum": 0, "maximum": 20, "multipleOf": 5}, 15
        case 3:
            values = rng.sample(["red", "007", "true", "a b", 'say "hi"', "a\\b", "日本"], 2)
            return {"type": "string", "enum": values}, values[0]
        case 4:
            return {"type": "string", "minLength": 1, "maxLength": rng.randint(3, 9)}, 'a"\n'
        case 5:
            pattern, text = random_pattern(rng)
            return {"type": "string", "pattern": pattern}, text
        case 6:
            return {"type": ["integer", "null"], "minimum": 1, "maximum": 9}, rng.choice([None, 4])
        case 7:
            return {"const": (value := rng.choice([1, "one", [1, "b"], {"k": None}]))}, value
        case 8:
            schema, value = random_schema(rng, depth - 1)
            return {"type": "array", "items": schema, "minItems": rng.randint(0, 1), "maxItems": 2}, [value]
        case 9:
            schema, value = random_schema(rng, depth - 1)
            return {"anyOf": [schema, {"type": "null"}]}, value
    return random_object(rng, depth - 1)
