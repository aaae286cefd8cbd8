# Generated from proto/ by sdk/python/generate.py. Do not edit.
