//! The benchmarks that need no cluster, one in each module. `hack/bench` runs this; `docs/performance.md` has the methods.
//!
//! They share [`hosts`], a [`server`], its [`machine`]s and [`statistics`].

mod boot;
mod control_plane;
mod hosts;
mod machine;
mod media;
mod ready;
mod rewind;
mod rig;
mod server;
mod soak;
mod statistics;
mod tunnel;

use clap::Parser;

#[derive(Parser)]
#[command(name = "hack/bench", bin_name = "hack/bench")]
enum Benchmark {
    Tunnel(tunnel::Settings),
    Media(media::Settings),
    Boot(boot::Settings),
    Ready(ready::Settings),
    Rig(rig::Settings),
    Rewind(rewind::Settings),
    ControlPlane(control_plane::Settings),
    Soak(soak::Settings),
}

fn main() -> anyhow::Result<()> {
    match Benchmark::parse() {
        Benchmark::Tunnel(settings) => tunnel::run(&settings),
        Benchmark::Media(settings) => media::run(&settings),
        Benchmark::Boot(settings) => boot::run(&settings),
        Benchmark::Ready(settings) => ready::run(&settings),
        Benchmark::Rig(settings) => rig::run(&settings),
        Benchmark::Rewind(settings) => rewind::run(&settings),
        Benchmark::ControlPlane(settings) => control_plane::run(&settings),
        Benchmark::Soak(settings) => soak::run(&settings),
    }
}
