// The caller's token. Each tab keeps it in its session storage, and gives it to new tabs.

const tabs = new BroadcastChannel(`muster ${location.pathname}`);
const OTHER_TABS_ANSWER_MS = 250;

export const token = {
  get: () => sessionStorage.getItem("token") ?? "",

  /**
   * Takes a token as people paste it: alone, after `Bearer`, or in a link from `muster console --print`.
   * @param {string} pasted
   */
  set(pasted) {
    const bare = pasted.match(/eyJ[\w-]*\.[\w-]+\.[\w-]+/)?.[0] ?? pasted.replace(/[^!-~]/g, "");
    sessionStorage.setItem("token", bare);
  },

  forget: () => sessionStorage.removeItem("token"),

  forgetEverywhere() {
    token.forget();
    tabs.postMessage({ hasSignedOut: true });
  },

  /** A new tab has no token of its own, so it asks the others. */
  async askOtherTabs() {
    if (token.get()) return;
    tabs.postMessage({ isAsking: true });
    await new Promise((resolve) => {
      tabs.addEventListener("message", resolve, { once: true });
      setTimeout(resolve, OTHER_TABS_ANSWER_MS);
    });
  },
};

/** @param {() => void} onChange Is called when another tab has given this one a token, or has signed out. */
export function shareWithOtherTabs(onChange) {
  tabs.onmessage = ({ data }) => {
    if (data.isAsking) return token.get() && tabs.postMessage({ token: token.get() });
    if (data.hasSignedOut) token.forget();
    else if (token.get()) return;
    else token.set(data.token);
    onChange();
  };
}
