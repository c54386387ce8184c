// Single sign-on: OpenID Connect's code flow with PKCE, for a public client in a browser.

import { get, post, Refusal } from "./api.js";
import { token } from "./token.js";

const redirectUri = location.origin + location.pathname;

/** @param {ArrayBuffer | Uint8Array} bytes */
const base64Url = (bytes) =>
  btoa(String.fromCharCode(...new Uint8Array(bytes)))
    .replace(/=+$/, "")
    .replaceAll("+", "-")
    .replaceAll("/", "_");
const random = () => base64Url(crypto.getRandomValues(new Uint8Array(32)));

/**
 * Leaves for the provider's page.
 * @param {IdentityProvider} provider
 */
export async function beginSignOn(provider) {
  if (!isSecureContext) throw new Refusal({ message: "Single sign-on needs an `https://` address." });
  const { issuer } = provider;
  /** @type {{ authorizationEndpoint: string }} */
  const { authorizationEndpoint } = await get("identityProviders", { verb: ":discover", query: { issuer } });
  const [state, nonce, verifier] = [random(), random(), random()];
  sessionStorage.setItem("sign-on", JSON.stringify({ issuer, state, nonce, verifier, page: location.hash }));
  const link = new URL(authorizationEndpoint);
  const query = {
    response_type: "code",
    client_id: provider.clientId,
    redirect_uri: redirectUri,
    scope: provider.scopes?.join(" ") ?? "openid",
    state,
    nonce,
    code_challenge: base64Url(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(verifier))),
    code_challenge_method: "S256",
  };
  for (const [key, value] of Object.entries(query)) link.searchParams.set(key, value);
  location.assign(link);
}

/** Takes the token, if the provider has just sent the browser back. */
export async function finishSignOn() {
  const answer = new URLSearchParams(location.search);
  if (!answer.has("state")) return;
  const { issuer, state, nonce, verifier, page } = JSON.parse(sessionStorage.getItem("sign-on") ?? "{}");
  sessionStorage.removeItem("sign-on");
  history.replaceState(null, "", redirectUri + (page ?? ""));
  if (answer.get("state") !== state) throw new Refusal({ message: "This sign-in was not begun in this tab." });
  // One provider could send the browser on to another, and so be given the other's code.
  if ((answer.get("iss") ?? issuer) !== issuer) throw new Refusal({ message: "Another provider has answered." });
  const code = answer.get("code");
  if (!code)
    throw new Refusal({ message: `The provider refused: ${answer.get("error_description") ?? answer.get("error")}` });
  const body = { issuer, code, codeVerifier: verifier, redirectUri };
  /** @type {{ idToken: string }} */
  const { idToken } = await post("identityProviders", ":redeemCode", { body });
  const claims = atob(idToken.split(".")[1]?.replaceAll("-", "+").replaceAll("_", "/") ?? "") || "{}";
  if (JSON.parse(claims).nonce !== nonce)
    throw new Refusal({ message: "The provider's token is for another sign-in." });
  token.set(idToken);
}
