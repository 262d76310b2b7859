// From a failed call to its error, whether the kernel or gRPC itself ended it.

import { type StatusObject, status } from "@grpc/grpc-js";
import * as errors from "./errors.js";
import { ErrorInfo, Status } from "./gen/status.js";

const { redact, DiskFull, ProviderDenied, QuotaExhausted, ...classes } = errors;
const BY_CAUSE = new Map<string | undefined, typeof errors.OxiosError>([
  ["DISK_FULL", DiskFull],
  ["PROVIDER_DENIED", ProviderDenied],
  ["QUOTA_EXHAUSTED", QuotaExhausted],
]);
const BY_REASON = new Map(Object.values(classes).map((kind) => [new kind("").reason, kind]));
// For a reason that is newer than this client.
const BY_CODE = new Map<status, typeof errors.OxiosError>([
  [status.UNAUTHENTICATED, errors.InvalidToken],
  [status.INVALID_ARGUMENT, errors.InvalidRequest],
  [status.ABORTED, errors.Conflict],
]);

export function errorOf(failure: StatusObject, address: string): errors.OxiosError {
  const { code, details } = failure;
  const byCode = BY_CODE.get(code) ?? BY_REASON.get(status[code]) ?? errors.OxiosError;
  const info = infoOf(failure);
  if (info) {
    const { cause, retry_after, ...facts } = info.metadata;
    const kind = BY_CAUSE.get(cause) ?? BY_REASON.get(info.reason) ?? byCode;
    return new kind(details, { ...facts, retryAfter: Number(retry_after ?? 0) });
  }
  if (code === status.RESOURCE_EXHAUSTED && details.includes("larger than max")) {
    return new errors.InvalidRequest(`the message is too large: ${details}`);
  }
  if (code !== status.UNAVAILABLE) return new byCode(details || status[code]);
  if (/^(No connection established|Name resolution failed)/.test(details)) {
    const absent = /ENOENT|ECONNREFUSED/.test(details);
    const remedy = absent ? "start one with: oxios serve" : "";
    return new errors.Unavailable(`no kernel answers at ${address}: ${details}`, { remedy });
  }
  return new errors.Unavailable(`the connection to ${address} was lost: ${details}`, {
    remedy: "the call may have taken effect, so check before you repeat it",
  });
}

function infoOf(failure: StatusObject): ErrorInfo | undefined {
  const [trailer] = failure.metadata.get("grpc-status-details-bin");
  try {
    return Status.decode(trailer as Buffer)
      .details.filter((detail) => detail.typeUrl.endsWith("/google.rpc.ErrorInfo"))
      .map((detail) => ErrorInfo.decode(detail.value))
      .find((info) => info.domain === "oxios");
  } catch {
    return undefined;
  }
}
