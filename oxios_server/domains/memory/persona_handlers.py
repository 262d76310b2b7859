from __future__ import annotations

from oxios.v1 import persona_pb2 as pb
from oxios_server.core import pages
from oxios_server.core.call import Call
from oxios_server.domains.memory.personas import Personas
from oxios_server.domains.memory.store import Persona


def create(call: Call, request: pb.CreatePersonaRequest) -> pb.CreatePersonaResponse:
    call.get(Personas).create(request.name, _given(request), shared=request.shared)
    return pb.CreatePersonaResponse()


def update(call: Call, request: pb.UpdatePersonaRequest) -> pb.UpdatePersonaResponse:
    call.get(Personas).update(request.name, _given(request), shared=request.shared)
    return pb.UpdatePersonaResponse()


def delete(call: Call, request: pb.DeletePersonaRequest) -> pb.DeletePersonaResponse:
    call.get(Personas).delete(request.name, shared=request.shared)
    return pb.DeletePersonaResponse()


def list_(call: Call, request: pb.ListPersonasRequest) -> pb.ListPersonasResponse:
    personas, token = pages.page(
        lambda limit: call.get(Personas).page(request.page_token, limit),
        pages.size(request.page_size),
        lambda persona: persona.name,
    )
    active = call.get(Personas).active()
    shown = (_shown(persona, active) for persona in personas)
    return pb.ListPersonasResponse(personas=shown, next_page_token=token)


def get(call: Call, request: pb.GetPersonaRequest) -> pb.GetPersonaResponse:
    active = call.get(Personas).active()
    persona = call.get(Personas).get(request.name) if request.name else active
    return pb.GetPersonaResponse(persona=_shown(persona, active) if persona else None)


def set_active(call: Call, request: pb.SetActivePersonaRequest) -> pb.SetActivePersonaResponse:
    call.get(Personas).set_active(request.name)
    return pb.SetActivePersonaResponse()


def _given(request: pb.CreatePersonaRequest | pb.UpdatePersonaRequest) -> dict[str, str]:
    fields = ((field.name, value) for field, value in request.ListFields())
    return {name: value for name, value in fields if name in ("prompt", "role", "description")}


def _shown(persona: Persona, active: Persona | None) -> pb.PersonaInfo:
    return pb.PersonaInfo(
        name=persona.name,
        prompt=persona.prompt,
        role=persona.role,
        description=persona.description,
        token_id=persona.owner,
        active=persona == active,
    )
