//! Keeping a cgroup's processes from device files: by the devices controller in v1, and by a BPF program in v2.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

const BPF_PROG_LOAD: libc::c_int = 5;
const BPF_PROG_ATTACH: libc::c_int = 8;
const BPF_PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const BPF_CGROUP_DEVICE: u32 = 6;
const BPF_DEVCG_DEV_CHAR: i32 = 2;

/// A character device's major and minor number.
type Number = (u32, u32);

/// Sets, for each file, whether the group may open it. A file that is no character device is passed over.
pub fn fence(group: &Path, is_unified: bool, files: &[(String, bool)]) -> io::Result<()> {
    let devices = files.iter().filter_map(|(path, is_allowed)| {
        let device = fs::metadata(path).ok().filter(|file| file.file_type().is_char_device())?.rdev();
        Some(((rustix::fs::major(device), rustix::fs::minor(device)), *is_allowed))
    });
    if is_unified {
        return attach(group, &program(devices.filter(|(_, is_allowed)| !is_allowed).map(|(number, _)| number)));
    }
    devices.into_iter().try_for_each(|((major, minor), is_allowed)| {
        fs::write(
            group.join(if is_allowed { "devices.allow" } else { "devices.deny" }),
            format!("c {major}:{minor} rwm"),
        )
    })
}

/// The kernel's `bpf_insn`.
#[repr(C)]
struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    value: i32,
}

/// It is called with register 1 pointing to three words: the access and kind of device, the major and the minor.
fn program(denied: impl Iterator<Item = Number>) -> Vec<Instruction> {
    const LOAD_WORD: u8 = 0x61;
    const AND: u8 = 0x57;
    const SKIP_UNLESS_EQUAL: u8 = 0x55;
    const SET: u8 = 0xb7;
    const EXIT: u8 = 0x95;
    let step = |code, to: u8, from: u8, offset, value| {
        let registers = if cfg!(target_endian = "little") { from << 4 | to } else { to << 4 | from };
        Instruction { code, registers, offset, value }
    };
    let answer = |is_allowed: bool| [step(SET, 0, 0, 0, is_allowed.into()), step(EXIT, 0, 0, 0, 0)];
    let mut program = vec![step(LOAD_WORD, 2, 1, 0, 0), step(LOAD_WORD, 3, 1, 4, 0), step(LOAD_WORD, 4, 1, 8, 0)];
    program.push(step(AND, 2, 0, 0, 0xffff));
    for (major, minor) in denied {
        program.push(step(SKIP_UNLESS_EQUAL, 2, 0, 4, BPF_DEVCG_DEV_CHAR));
        program.push(step(SKIP_UNLESS_EQUAL, 3, 0, 3, major as i32));
        program.push(step(SKIP_UNLESS_EQUAL, 4, 0, 2, minor as i32));
        program.extend(answer(false));
    }
    program.extend(answer(true));
    program
}

/// In place of the program that the group has. Those of the groups above it still apply.
fn attach(group: &Path, program: &[Instruction]) -> io::Result<()> {
    #[repr(C)]
    struct Load {
        kind: u32,
        length: u32,
        instructions: u64,
        licence: u64,
    }
    let (length, instructions) = (program.len() as u32, program.as_ptr() as u64);
    let load = Load { kind: BPF_PROG_TYPE_CGROUP_DEVICE, length, instructions, licence: c"MIT".as_ptr() as u64 };
    // SAFETY: both addresses in it are of live values, and the call returns a new descriptor.
    let loaded = unsafe { OwnedFd::from_raw_fd(bpf(BPF_PROG_LOAD, &load)?) };
    let group = File::open(group)?;
    // SAFETY: it holds no address.
    unsafe { bpf(BPF_PROG_ATTACH, &[group.as_raw_fd() as u32, loaded.as_raw_fd() as u32, BPF_CGROUP_DEVICE, 0]) }
        .map(drop)
}

/// # Safety
/// `attributes` must be the start of what the kernel expects for `command`.
unsafe fn bpf<T>(command: libc::c_int, attributes: &T) -> io::Result<i32> {
    // SAFETY: the kernel reads no more than the size that is given.
    let answer = unsafe { libc::syscall(libc::SYS_bpf, command, std::ptr::from_ref(attributes), size_of::<T>()) };
    if answer < 0 { Err(io::Error::last_os_error()) } else { Ok(answer as i32) }
}

#[cfg(all(test, feature = "lab"))]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::agent::os::mounts::Mounts;

    /// A machine with both versions tries both.
    #[test]
    fn a_group_opens_only_the_devices_that_it_holds_as_they_change() {
        let mounts = Mounts::read();
        let name = format!("nodehouse-fence-{}", std::process::id());
        let groups = [Some("devices"), None].map(|it| mounts.own_group(it).map(|own| (own.join(&name), it.is_none())));
        let groups = Vec::from_iter(groups.into_iter().flatten().filter(|(group, _)| fs::create_dir(group).is_ok()));
        if groups.is_empty() {
            // Past the capture of output, so that it is seen.
            return io::stderr()
                .write_all(b"NOT CHECKED: fences around GPUs, because root cannot make cgroups here\n")
                .unwrap();
        }
        for (group, is_unified) in groups {
            let openable = |holds_zero: bool| {
                fence(&group, is_unified, &[("/dev/zero".into(), holds_zero), ("/dev/full".into(), !holds_zero)])?;
                let script =
                    "echo $$ > $0/cgroup.procs; for it in zero full null; do true < /dev/$it && echo $it; done";
                let output = std::process::Command::new("bash").args(["-c", script]).arg(&group).output()?;
                io::Result::Ok(String::from_utf8_lossy(&output.stdout).into_owned())
            };
            let seen = [true, false].map(openable);
            fs::remove_dir(&group).unwrap();
            assert_eq!(seen.map(Result::unwrap), ["zero\nnull\n", "full\nnull\n"], "{}", group.display());
        }
    }
}
