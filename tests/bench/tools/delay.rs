//! A link with a long round trip: two TUN devices, each of which gets the other's packets late.
//!
//! TCP runs from end to end, so its windows and its slow start are the real ones.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::Result;

#[derive(clap::Args)]
pub struct Options {
    /// The two devices to make.
    #[arg(num_args = 2, required = true)]
    devices: Vec<String>,
    #[arg(long)]
    round_trip_ms: u64,
}

/// With segmentation left to the device, a packet has up to 64 kB, and the link takes little CPU.
fn open(name: &str) -> Result<File> {
    let device = File::options().read(true).write(true).open("/dev/net/tun")?;
    // SAFETY: zeros are a valid `ifreq`, and both calls get what the kernel expects of them.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name.iter_mut().zip(name.bytes().take(15)).for_each(|(to, byte)| *to = byte as _);
        request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as _;
        let offloads = libc::c_ulong::from(libc::TUN_F_CSUM | libc::TUN_F_TSO4);
        if libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, &request) < 0
            || libc::ioctl(device.as_raw_fd(), libc::TUNSETOFFLOAD, offloads) < 0
        {
            return Err(std::io::Error::last_os_error().into());
        }
    }
    Ok(device)
}

/// Runs until it is killed.
pub fn run(options: &Options) -> Result<Value> {
    let (a, b) = (open(&options.devices[0])?, open(&options.devices[1])?);
    let delay = Duration::from_millis(options.round_trip_ms) / 2;
    std::thread::scope(|scope| {
        for (mut from, mut to) in [(&a, &b), (&b, &a)] {
            let (sender, packets) = channel::<(Instant, Vec<u8>)>();
            scope.spawn(move || {
                let mut buffer = vec![0; 66 << 10];
                while let Ok(length) = from.read(&mut buffer) {
                    let _ = sender.send((Instant::now() + delay, buffer[..length].into()));
                }
            });
            scope.spawn(move || {
                for (due, packet) in packets {
                    std::thread::sleep(due.saturating_duration_since(Instant::now()));
                    // A device that is down drops it.
                    let _ = to.write(&packet);
                }
            });
        }
    });
    Err("the devices are gone".into())
}
