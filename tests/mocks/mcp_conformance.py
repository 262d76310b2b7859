"""The stdio mock, with the tools that the conformance suite asks a server to have."""

import time

import mcp_stdio as mock

TEXT = {"type": "text", "text": "This is a simple text response for testing."}
IMAGE = {"type": "image", "data": mock.PNG, "mimeType": "image/png"}
AUDIO = {"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"}
RESOURCE = {
    "type": "resource",
    "resource": {"uri": "test://a", "mimeType": "text/plain", "text": "a"},
}
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"type": "object", "properties": {"city": {"type": "string"}}}},
    "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
    "additionalProperties": False,
}


def with_progress():
    for done in (0, 50, 100):
        mock.report(progress=done, total=100)
        time.sleep(0.05)
    return "done"


mock.TOOLS = {
    "test_simple_text": lambda: {"content": [TEXT]},
    "test_image_content": lambda: {"content": [IMAGE]},
    "test_audio_content": lambda: {"content": [AUDIO]},
    "test_embedded_resource": lambda: {"content": [RESOURCE]},
    "test_multiple_content_types": lambda: {"content": [TEXT, IMAGE, RESOURCE]},
    "test_error_handling": lambda: {"content": [TEXT], "isError": True},
    "test_tool_with_progress": with_progress,
    "json_schema_2020_12_tool": lambda: "",
}
mock.listed = lambda cursor: {
    "tools": [{"name": name, "description": name, "inputSchema": SCHEMA} for name in mock.TOOLS]
}
mock.serve()
