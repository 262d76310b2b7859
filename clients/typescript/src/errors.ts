// Each class is one stable reason, or cause, in the ErrorInfo of a refusal.

export interface Facts {
  missing?: string;
  flag?: string;
  remedy?: string;
  retryAfter?: number;
  errno?: string;
}

export function redact(text: string): string {
  return text.replace(/oxios_cap_[\w=-]+/g, "oxios_cap_[redacted]");
}

export class OxiosError extends Error {
  readonly reason: string = "INTERNAL";
  /** The authority that was lacking. */
  readonly missing: string;
  /** The command-line flag that would grant it. */
  readonly flag: string;
  /** The way forward. The message ends with it. */
  readonly remedy: string;
  /** Seconds to wait before trying again, if that is known. */
  readonly retryAfter: number;
  /** For a failure of a file, the system's name for it, such as ENOENT. */
  readonly errno: string;

  constructor(message: string, facts: Facts = {}) {
    const remedy =
      facts.remedy || (facts.flag ? `to allow it, mint a token with ${facts.flag}` : "");
    super(redact(remedy ? `${message}; ${remedy}` : message));
    this.name = new.target.name;
    this.missing = redact(facts.missing ?? "");
    this.flag = facts.flag ?? "";
    this.remedy = redact(remedy);
    this.retryAfter = facts.retryAfter ?? 0;
    this.errno = facts.errno ?? "";
  }
}

/** The token is missing, malformed or forged, or has ended. */
export class InvalidToken extends OxiosError {
  override readonly reason: string = "INVALID_TOKEN";
}
export class TokenExpired extends InvalidToken {
  override readonly reason = "TOKEN_EXPIRED";
}
export class TokenRevoked extends InvalidToken {
  override readonly reason = "TOKEN_REVOKED";
}
/** The token is good, and does not hold what the call needs. */
export class PermissionDenied extends OxiosError {
  override readonly reason = "PERMISSION_DENIED";
}
export class BudgetExceeded extends OxiosError {
  override readonly reason = "BUDGET_EXCEEDED";
}
export class InvalidRequest extends OxiosError {
  override readonly reason: string = "INVALID_REQUEST";
}
/** The conversation is longer than the model can take. */
export class ContextFull extends InvalidRequest {
  override readonly reason = "CONTEXT_FULL";
}
/** There is no room for the change. */
export class DiskFull extends InvalidRequest {}
/** An outside service, such as a model's, refuses the kernel's key or what was asked. */
export class ProviderDenied extends InvalidRequest {}
/** The account at an outside service has no credit or quota left. */
export class QuotaExhausted extends ProviderDenied {}
export class NotFound extends OxiosError {
  override readonly reason: string = "NOT_FOUND";
}
/** Another node holds it. `missing` is that node's address, if it advertises one. */
export class WrongNode extends NotFound {
  override readonly reason = "WRONG_NODE";
}
/** Something changed since the caller last looked. Nothing was altered. */
export class Conflict extends OxiosError {
  override readonly reason = "CONFLICT";
}
/** The kernel's host cannot enforce this grant, so nothing ran. */
export class Unenforceable extends OxiosError {
  override readonly reason = "UNENFORCEABLE";
}
/** No kernel answers, or it cannot take work now. */
export class Unavailable extends OxiosError {
  override readonly reason = "UNAVAILABLE";
}
export class DeadlineExceeded extends OxiosError {
  override readonly reason = "DEADLINE_EXCEEDED";
}
export class Cancelled extends OxiosError {
  override readonly reason = "CANCELLED";
}
