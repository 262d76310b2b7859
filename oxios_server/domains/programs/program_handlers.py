from __future__ import annotations

from oxios.v1 import programs_pb2 as pb
from oxios_server.core.call import Call
from oxios_server.domains.programs.installer import Installer


def inventory(call: Call, request: pb.ProgramInventoryRequest) -> pb.ProgramInventoryResponse:
    return pb.ProgramInventoryResponse(programs=call.get(Installer).inventory())


def install(call: Call, request: pb.InstallProgramRequest) -> pb.InstallProgramResponse:
    installed = call.get(Installer).install(request.source, request.digest)
    return pb.InstallProgramResponse(installed=installed)


def upgrade(call: Call, request: pb.UpgradeProgramRequest) -> pb.UpgradeProgramResponse:
    return call.get(Installer).upgrade(request)


def enable(call: Call, request: pb.EnableProgramRequest) -> pb.EnableProgramResponse:
    call.get(Installer).set_enabled(request.name, True)
    return pb.EnableProgramResponse()


def disable(call: Call, request: pb.DisableProgramRequest) -> pb.DisableProgramResponse:
    call.get(Installer).set_enabled(request.name, False)
    return pb.DisableProgramResponse()


def remove(call: Call, request: pb.RemoveProgramRequest) -> pb.RemoveProgramResponse:
    call.get(Installer).remove(request.name)
    return pb.RemoveProgramResponse()
