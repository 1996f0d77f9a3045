"""Decoders of record values and fields, and the serializer of outputs."""
