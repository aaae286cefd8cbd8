"""Accumulates usage."""

from copse import v1


def add_usage(total: v1.Usage, increment: v1.Usage) -> v1.Usage:
    names = (field.name for field in v1.Usage.DESCRIPTOR.fields)
    return v1.Usage(**{name: getattr(total, name) + getattr(increment, name) for name in names})
