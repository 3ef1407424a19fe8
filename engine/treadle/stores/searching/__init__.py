"""Finds executions and waiting calls by their text, and by who may decide them.

Each execution and each waiting call has an entry, which holds its words with case and accents
folded away. A search scans the entries for each of its words as plain text. That needs no tokenizer
and no extension, treats every script alike, and leaves nothing behind when an entry is deleted.
"""
