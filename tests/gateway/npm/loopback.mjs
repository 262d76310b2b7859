// Loaded first: programs that would listen on every address listen on loopback alone.
import { Server } from "node:net";

Server.prototype.listen = function (port, ...rest) {
  const callbacks = rest.filter((each) => typeof each === "function");
  // The public method would bind later, and some of them ask for their port at once.
  this._listen2("127.0.0.1", Number(port), 4, 511);
  for (const callback of callbacks) this.once("listening", callback);
  return this;
};
