import type { ServiceError } from "@grpc/grpc-js";
import { ErrorInfo, Status } from "./gen/status.js";

/** Why the kernel refused a call, or undefined if something else went wrong. */
export function refusalOf(error: unknown): ErrorInfo | undefined {
  const [trailer] = (error as Partial<ServiceError>).metadata?.get("grpc-status-details-bin") ?? [];
  if (!Buffer.isBuffer(trailer)) return undefined;
  return Status.decode(trailer)
    .details.filter((detail) => detail.typeUrl.endsWith("/google.rpc.ErrorInfo"))
    .map((detail) => ErrorInfo.decode(detail.value))
    .find((info) => info.domain === "oxios");
}
