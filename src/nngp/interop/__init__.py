"""Adapters to other libraries, one module each: `tinygp`, `gpjax` and `sklearn`."""
