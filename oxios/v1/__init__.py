# Generated from proto/ by scripts/generate.py. Do not edit.
"""The messages and stubs of protocol version 1."""

MODULES = ['a2a_pb2', 'access_pb2', 'agent_pb2', 'audit_pb2', 'browser_pb2', 'budget_pb2', 'code_pb2', 'components_pb2', 'cron_pb2', 'exec_pb2', 'files_pb2', 'grant_pb2', 'images_pb2', 'mcp_pb2', 'memory_pb2', 'model_pb2', 'options_pb2', 'persona_pb2', 'ports_pb2', 'processes_pb2', 'programs_pb2', 'resource_pb2', 'sandboxes_pb2', 'security_pb2', 'snapshots_pb2', 'space_pb2', 'stages_pb2', 'tokens_pb2', 'tools_pb2', 'volumes_pb2', 'web_pb2', 'work_pb2']
DOMAINS = ['a2a', 'agent', 'browser', 'budget', 'cron', 'images', 'memory', 'persona', 'program', 'resource', 'security', 'space', 'web']
