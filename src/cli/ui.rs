//! `haldane ui`

use std::net::SocketAddr;

use super::{Connection, Error, Exit, listen, screen, stop_signal, values};
use crate::ui::Ui;

/// The arguments of `haldane ui`.
#[derive(clap::Args)]
pub struct Args {
    /// A loopback address. With the port 0, a free one is taken
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = values::address)]
    listen: SocketAddr,
}

/// Prints the page's link, and serves it until SIGTERM or Ctrl-C.
pub async fn run(args: Args, connection: &Connection) -> Result<Exit, Error> {
    if !args.listen.ip().is_loopback() {
        let cure = "the page acts with your rights, so use a loopback address such as 127.0.0.1:8484, and reach it with `ssh -L`";
        return Err(Error::input(format!("--listen {}: {cure}", args.listen)));
    }
    let (client, stop, listener) = (connection.client().await?, stop_signal()?, listen(args.listen).await?);
    let address = listener.local_addr().map_err(Error::could_not_run)?;
    let ui = Ui::new(client, connection.context_name(), connection.namespace.clone()).map_err(Error::could_not_run)?;
    screen::print(&format!("http://{address}{}", ui.link("/")));
    screen::note("whoever has this link acts with your rights. Press Ctrl-C to stop");
    tokio::select! {
        served = ui.serve(listener) => served.map_err(Error::could_not_run)?,
        () = stop => {}
    }
    Ok(Exit::Passed)
}
