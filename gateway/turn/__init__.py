"""One turn of a conversation, whichever API it came by and whichever engine answers it."""
