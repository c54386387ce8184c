use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::site::{NEEDS, Site};
use crate::harness::browser::ENTER;
use crate::harness::{MUSTER, eventually, need, run};
use crate::sign_on::Provider;

#[test]
fn people_sign_in_by_the_command_by_a_pasted_link_or_at_a_provider() {
    let provider = need!(Provider::start("0"), "oidc-provider-mock");
    let site = need!(Site::start(json!({"rehearsal": true, "oidc": [provider.section()]})), NEEDS);
    let Site { browser, world, .. } = &site;

    // The browser is given a private file, and never the token.
    let file = run(world.command(MUSTER).arg("console").env("BROWSER", "echo")).ok();
    assert_eq!(std::fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    browser.open(&format!("file://{}", file.replace('%', "%25")));
    browser.await_text("Signed in as admin");
    let background = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
    let light = background();
    browser.choose("Light or dark");
    assert_ne!(background(), light);

    let expired = world.muster(&["token", "create", "old", "--ttl", "1s"]).ok();
    eventually("the token to expire", || {
        (world.rest_as(&expired, "GET", "server", "").0 == 401).then_some(())
    });
    browser.open(&site.url);
    browser.fill("Token", &format!("{expired}{ENTER}"));
    browser.await_text("the token has expired");
    browser.await_text("Run muster console");
    site.inspect("sign-in");
    browser.fill("Token", &format!("{}{ENTER}", world.muster(&["console", "--print"]).ok()));
    browser.await_text("Signed in as admin");

    browser.choose("Sign out");
    provider.add_user("1234", "ann", "staff");
    browser.click("Sign in with 127.0.0.1");
    browser.await_text("Authorize Client");
    browser.evaluate("document.querySelector('[name=sub]').value = '1234'");
    browser.click("Authorize");
    browser.await_text("Signed in as ann");
    browser.await_text("You have no job");
    assert_eq!(browser.evaluate("location.search"), "");

    let stolen = json!({"issuer": "http://127.0.0.1:9", "code": "a", "codeVerifier": "b", "redirectUri": "c"});
    assert_eq!(
        world.rest_as("none", "POST", "identityProviders:redeemCode", &stolen.to_string()).0,
        404
    );
}
