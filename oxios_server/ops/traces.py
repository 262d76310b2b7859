"""One OpenTelemetry span for each call, sent over OTLP."""

from __future__ import annotations

import os
from importlib.metadata import version

from oxios._shared.catalog import catalog
from oxios._shared.extras import how_to_install
from oxios.errors import InvalidRequest, OxiosError, _by_reason
from oxios_server.config import Traces
from oxios_server.core.gate.record import Ending

try:
    from opentelemetry.context import Context
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
    from opentelemetry.trace import Span, SpanKind, StatusCode
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
except ImportError:
    raise InvalidRequest("traces need the otel extra", remedy=how_to_install("otel")) from None

# Also bounds how long a collector that is down can hold up stopping.
_EXPORT_SECONDS = 3


class Tracer:
    def __init__(self, settings: Traces) -> None:
        about = {"service.version": version("oxios")}
        resource = Resource.create(about)
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "oxios"}))
        self._provider = TracerProvider(
            ParentBasedTraceIdRatio(settings.sample), resource, shutdown_on_exit=False
        )
        exporter = OTLPSpanExporter(
            settings.endpoint,
            insecure=settings.endpoint.startswith("http:"),
            timeout=None if "OTEL_EXPORTER_OTLP_TIMEOUT" in os.environ else _EXPORT_SECONDS,
        )
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("oxios")
        self._propagator = TraceContextTextMapPropagator()

    def watch(self, tool: str, traceparent: str) -> _Traced:
        parent = self._propagator.extract({"traceparent": traceparent[:256]}, Context())
        rpc = catalog().get(tool)
        # OpenTelemetry's conventions for RPC. Older collectors know the system by its older name.
        facts = {"rpc.system.name": "grpc", "rpc.system": "grpc", "oxios.tool": tool}
        facts["rpc.method"] = rpc.path.removeprefix("/") if rpc else "_OTHER"
        return _Traced(self._tracer.start_span(tool, parent, SpanKind.SERVER, facts))

    def close(self) -> None:
        self._provider.shutdown()


class _Traced:
    def __init__(self, span: Span) -> None:
        self._span = span
        at = span.get_span_context()
        self.traceparent = f"00-{at.trace_id:032x}-{at.span_id:016x}-{at.trace_flags:02x}"

    def end(self, ending: Ending) -> None:
        self._span.set_attributes(
            {"oxios.call": ending.call, "oxios.link": ending.link, "oxios.status": ending.status}
        )
        failed = ending.status != "OK"
        code = (_by_reason(ending.status) or OxiosError).code if failed else "OK"
        self._span.set_attribute("rpc.status_code", code)
        if failed:
            self._span.set_attribute("error.type", ending.status)
            # Only the reason: an error's message can quote the request.
            self._span.set_status(StatusCode.ERROR, ending.status)
        self._span.end()
