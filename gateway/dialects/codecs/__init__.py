"""The codecs. Each reads one call's body from the cursor and writes its arguments, as JSON text, to a draft.

The codec, and never a search for a closer, decides where a body ends: closers occur inside values.
"""
