"""Makes a handler's OpenTelemetry spans children of its attempt's span."""

import importlib
import sys


def attach_trace_context(traceparent: str) -> None:
    """Sets the current task's trace context, if the program has imported OpenTelemetry."""
    if "opentelemetry.trace" in sys.modules:
        propagator = importlib.import_module("opentelemetry.trace.propagation.tracecontext")
        context = propagator.TraceContextTextMapPropagator().extract({"traceparent": traceparent})
        importlib.import_module("opentelemetry.context").attach(context)
