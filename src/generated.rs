//! Files in the checkout that tests generate from the code.

/// Fails if the file at `path` does not hold `text`. With `INSTA_UPDATE=always`, writes it first.
pub fn assert_is_current(path: &str, text: &str) {
    let file = format!("{}/{path}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("INSTA_UPDATE").is_some_and(|it| it == "always") {
        std::fs::write(&file, text).unwrap();
    }
    let is_current = std::fs::read_to_string(&file).is_ok_and(|found| found == text);
    assert!(is_current, "{path} is stale; run with INSTA_UPDATE=always");
}

/// A Markdown table, or nothing if it has no row.
pub fn table<const N: usize>(headings: [&str; N], rows: &[[String; N]]) -> String {
    let line = |cells: &[String; N]| {
        let cells = cells.each_ref().map(|it| it.replace('|', "\\|").replace('\n', " "));
        format!("| {} |\n", cells.join(" | "))
    };
    if rows.is_empty() {
        return String::new();
    }
    let (top, rows) = (line(&headings.map(String::from)), String::from_iter(rows.iter().map(line)));
    format!("\n{top}{}|\n{rows}", "|---".repeat(N))
}
