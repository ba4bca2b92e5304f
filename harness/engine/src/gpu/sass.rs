//! One kernel's machine code as text.

use std::path::Path;

use perfbisect_core::cuda::{self, Cubin};
use perfbisect_system::process::Command;
use perfbisect_system::{Error, Result, Runtime};

use super::locate;

/// The kernel's part of `nvdisasm`'s listing of a program or object. With line information in the
/// build, comments such as `//## File "walk.cu", line 12` precede the instructions. `toolkit_bin`
/// is searched before this machine's.
pub(crate) fn disassemble_kernel(
    runtime: &Runtime,
    binary: &[u8],
    symbol: &str,
    toolkit_bin: Option<&Path>,
) -> Result<String> {
    let has_kernel = |cubin: &Cubin| {
        cubin
            .list_kernels()
            .iter()
            .any(|kernel| kernel.symbol == symbol)
    };
    let cubin = cuda::extract_cubins(binary).into_iter().find(has_kernel);
    let cubin = cubin
        .ok_or_else(|| Error::unfinished(format!("the binary has no machine code for {symbol}")))?;
    let scratch = runtime.create_scratch_directory()?;
    let file = scratch.path().join("kernel.cubin");
    fs_err::write(&file, cubin.bytes)?;

    let mut failure = Error::unfinished(
        "reading a kernel's machine code needs `nvdisasm`, which was not found",
    )
    .hint("install it from the CUDA toolkit or conda-forge (`cuda-nvdisasm`), and put it on PATH");
    let toolkit_tool = toolkit_bin
        .map(|bin| bin.join("nvdisasm"))
        .filter(|tool| tool.is_file());
    // One release's tool may not read another's code.
    for tool in toolkit_tool
        .into_iter()
        .chain(locate::find_tools("nvdisasm"))
    {
        match Command::new(tool)
            .args(["--print-code", "--print-line-info"])
            .arg(&file)
            .read_stdout()
        {
            Ok(listing) => return Ok(extract_section(&listing, symbol).into()),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn extract_section<'a>(listing: &'a str, symbol: &str) -> &'a str {
    let rest = listing
        .split_once(&format!("\n.text.{symbol}:\n"))
        .map_or("", |(_, rest)| rest);
    rest.split("\n//-----").next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_named_kernel_section_is_extracted() {
        let listing = "walk2:\n.text.walk2:\n/*0000*/ NOP ;\n//------- .text.walk ---\n\
             walk:\n.text.walk:\n/*0000*/ EXIT ;\n//------- SYMBOLS ---\n";
        assert_eq!(super::extract_section(listing, "walk"), "/*0000*/ EXIT ;");
    }
}
