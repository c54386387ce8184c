// The page that asks who the user is.

import { get, messageOf } from "./api.js";
import { h } from "./dom.js";
import { beginSignOn } from "./oidc.js";
import { notice } from "./parts.js";
import { prose } from "./text.js";
import { token } from "./token.js";

const ADVICE = "Run `muster console`, which opens this page signed in, or paste a token. `muster env` prints yours.";

/**
 * @param {HTMLElement} main
 * @param {() => void} onToken
 * @param {string} [refusal] Why the last attempt failed.
 */
export async function showSignIn(main, onToken, refusal) {
  const complaint = h("div", { role: "alert" });
  /** @param {string} why */
  const complain = (why) => complaint.replaceChildren(notice("bad", "You are not signed in.", why));
  if (refusal) complain(refusal);
  const field = h("input", { type: "password", "aria-label": "Token", placeholder: "Token", required: true });
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(field.value);
    onToken();
  };
  const providers = h("div", { class: "row" });
  const form = h("form", { class: "row", onsubmit }, field, h("button", { class: "primary" }, "Sign in"));
  main.replaceChildren(
    h(
      "section",
      { class: "narrow" },
      h("h1", null, "Sign in"),
      complaint,
      providers,
      h("p", null, prose(ADVICE)),
      form,
    ),
  );
  field.focus();

  /** @type {{ identityProviders?: IdentityProvider[] }} */
  const { identityProviders = [] } = await get("identityProviders").catch(() => ({}));
  for (const provider of identityProviders) {
    const onclick = () => beginSignOn(provider).catch((error) => complain(messageOf(error)));
    providers.append(
      h("button", { type: "button", class: "primary", onclick }, `Sign in with ${new URL(provider.issuer).host}`),
    );
  }
}
