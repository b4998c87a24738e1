// Asking Berth.

const TIMEOUT_SECONDS = 20;

/** An answer that says no, as opposed to the lack of one. */
export class Refusal extends Error {}

export async function ask(path, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => (value ?? "") !== ""));
  const signal = AbortSignal.timeout(TIMEOUT_SECONDS * 1000);
  try {
    const reply = await fetch(`../${path}?${given}`, { cache: "no-store", signal });
    if (reply.ok) return await reply.json();
    const body = await reply.json().catch(() => ({}));
    const isRefusal = body.Error && [400, 404].includes(reply.status);
    throw new (isRefusal ? Refusal : Error)(body.Error ?? body.message ?? `HTTP ${reply.status}`);
  } catch (error) {
    throw signal.aborted ? new Error(`no answer in ${TIMEOUT_SECONDS} s`) : error;
  }
}
