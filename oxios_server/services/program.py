from __future__ import annotations

from oxios.v1 import programs_pb2 as pb
from oxios_server.gate import Call


def inventory(call: Call, request: pb.ProgramInventoryRequest) -> pb.ProgramInventoryResponse:
    return pb.ProgramInventoryResponse(programs=call.installer.inventory())


def install(call: Call, request: pb.InstallProgramRequest) -> pb.InstallProgramResponse:
    installed = call.installer.install(request.source, request.digest)
    return pb.InstallProgramResponse(installed=installed)


def upgrade(call: Call, request: pb.UpgradeProgramRequest) -> pb.UpgradeProgramResponse:
    return call.installer.upgrade(request)


def enable(call: Call, request: pb.EnableProgramRequest) -> pb.EnableProgramResponse:
    call.installer.set_enabled(request.name, True)
    return pb.EnableProgramResponse()


def disable(call: Call, request: pb.DisableProgramRequest) -> pb.DisableProgramResponse:
    call.installer.set_enabled(request.name, False)
    return pb.DisableProgramResponse()


def remove(call: Call, request: pb.RemoveProgramRequest) -> pb.RemoveProgramResponse:
    call.installer.remove(request.name)
    return pb.RemoveProgramResponse()
