use serde_json::json;

use super::site::{MARKUP, NEEDS, Site};
use crate::harness::browser::ESCAPE;
use crate::harness::{eventually, need, specs};

#[test]
fn a_researcher_submits_follows_and_cancels_jobs_and_learns_why_one_failed() {
    let site = need!(Site::rehearsal(), NEEDS);
    let Site { browser, world, .. } = &site;
    need!(world.has_many_users().then_some(()), "root or subordinate uids");
    world.create("c", &specs::basic("c", 1)).ok();
    let theirs = world.sh("c", "sbatch --parsable -HJ theirs --wrap true").ok();
    let token = site.sign_in("ann", "user");
    let as_ann =
        |script: &str| world.muster_as(&token, &["exec", "c", "--", "bash", "-ec", script]).ok();
    browser.await_text("You have no job");

    browser.click("Submit a job");
    browser.fill("Name", MARKUP);
    browser.fill("Partition", "absent");
    let script = format!(
        "#!/bin/sh\nprintf '\\033[31mred\\033[0m {MARKUP}\\n1%%\\r9%%\\n'; until [ -e go ]; do sleep .1; done; echo later; sleep 600"
    );
    browser.fill("Script", &script);
    browser.click("Submit");
    browser.await_text("Invalid partition name");
    site.inspect("submit");
    browser.fill("Partition", "");
    browser.click("Submit");
    browser.await_text(&format!("red {MARKUP}\n9%"));
    let job = as_ann("touch go; squeue -h --me -o %i");
    browser.await_text("9%\nlater");
    site.inspect("job");

    as_ann(
        "sbatch -J crash --wrap 'kill -SEGV $$'; sbatch -J lost -o /absent/out --wrap true; for _ in {1..101}; do sbatch -QH --wrap true; done",
    );
    browser.click("Jobs");
    browser.await_text("Its owner holds it");
    assert!(!browser.text().contains("theirs\t") && !browser.text().contains(MARKUP));
    browser.press("/crash");
    browser.await_text("killed by signal 11 (SEGV");
    browser.fill("Find a job", "lost");
    browser.await_text("failed");
    browser.click(&as_ann("squeue -h -t all -n lost -o %i"));
    browser.await_text("if its folder is not on the nodes");
    browser.click("Jobs");
    browser.fill("Find a job", "running");
    browser.await_text(MARKUP);
    site.inspect("jobs");

    browser.click(&format!("{job} <img"));
    browser.click("Cancel");
    browser.await_text("what they have not saved is lost");
    site.inspect("question");
    browser.press(ESCAPE);
    eventually("the question to go", || (!browser.text().contains("Go back")).then_some(()));
    assert_eq!(as_ann(&format!("squeue -hj {job} -o %T")), "RUNNING");
    browser.click("Cancel");
    browser.click("Cancel the job");
    site.await_state("cancelled");

    browser.open_in_new_tab(&format!(
        "{}#/job?name={}/clusters/c/jobs/{theirs}",
        site.url,
        crate::harness::PARENT
    ));
    browser.await_text("Only its owner and editors may read its output");
    assert_eq!(browser.offers(), json!([]));
    browser.click("c");
    browser.await_text("c-n-0");
    assert_eq!(browser.offers(), json!(["Submit a job"]));
}
