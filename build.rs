//! Compiles `proto/` without `protoc`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);

    let mut public = protos_in(Path::new("proto/google"))?;
    public.extend(protos_in(Path::new("proto/muster/v1"))?);
    let generated = out.join("proto");
    let mut served = protox::Compiler::new([Path::new("proto"), &generated])?;
    served.include_imports(true).open_files(&public)?.open_files(derive_v1beta(&generated)?)?;
    // Only the encoded form keeps the annotations that REST routes come from.
    fs::write(out.join("api.bin"), served.encode_file_descriptor_set())?;
    // Only reflection needs the comments, and every command would be slower for decoding them.
    served.include_source_info(true);
    fs::write(out.join("api-with-comments.bin"), served.encode_file_descriptor_set())?;

    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_imports(true).open_files(public)?;
    compiler.open_files(protos_in(Path::new("proto/muster/agent"))?)?;
    let mut config = tonic_prost_build::Config::new();
    config.enable_type_names().btree_map(["."]);
    tonic_prost_build::configure()
        .extern_path(".google.rpc", "::tonic_types::pb")
        .include_file("packages.rs")
        .compile_fds_with_config(compiler.file_descriptor_set(), config)?;
    Ok(())
}

/// Google's v1beta is v1 under another name, less these fields. It needs descriptors and no code.
const NOT_IN_V1BETA: [&str; 2] = [" progress = ", " termination_action = "];

fn derive_v1beta(root: &Path) -> std::io::Result<Vec<PathBuf>> {
    let folder = root.join("google/cloud/hypercomputecluster/v1beta");
    fs::create_dir_all(&folder)?;
    for source in protos_in(Path::new("proto/google/cloud/hypercomputecluster/v1"))? {
        let text =
            fs::read_to_string(&source)?.replace(".v1", ".v1beta").replace("/v1/", "/v1beta/");
        let is_kept = |line: &&str| !NOT_IN_V1BETA.iter().any(|field| line.contains(field));
        let text = Vec::from_iter(text.lines().filter(is_kept)).join("\n");
        fs::write(folder.join(source.file_name().unwrap_or_default()), text)?;
    }
    protos_in(&folder)
}

fn protos_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(protos_in(&path)?);
        } else {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}
