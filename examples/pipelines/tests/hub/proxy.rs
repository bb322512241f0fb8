//! A proxy that the environment names is never passed over.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use crate::mock::{CONTENTS, Mock};
use crate::user::User;

/// Answers one SOCKS5 request for an IPv4 address, and connects it to `hub` whatever that is.
fn relay(mut client: TcpStream, hub: &str) -> io::Result<()> {
    let mut greeting = [0; 2];
    client.read_exact(&mut greeting)?;
    client.read_exact(&mut vec![0; greeting[1].into()])?;
    client.write_all(&[5, 0])?;
    client.read_exact(&mut [0; 10])?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    let mut server = TcpStream::connect(hub)?;
    let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
    thread::spawn(move || io::copy(&mut from, &mut to));
    io::copy(&mut server, &mut client)?;
    client.shutdown(Shutdown::Write)
}

#[test]
fn a_socks_proxy_is_used() {
    let (direct, behind) = (Mock::healthy(), Mock::healthy());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = format!("socks5://{}", listener.local_addr().unwrap());
    let hub = behind.url.replace("http://", "");
    thread::spawn(move || {
        for client in listener.incoming().map(Result::unwrap) {
            // The client is free to hang up.
            let _ = relay(client, &hub);
        }
    });
    assert_eq!(
        User::new().get(&direct, "file", &[("ALL_PROXY", &proxy)]),
        CONTENTS
    );
    assert_eq!((direct.requests().len(), behind.gets()), (0, 1));
}

#[test]
fn a_proxy_that_cannot_be_used_is_named() {
    let hub = Mock::healthy();
    for name in ["ALL_PROXY", "HTTPS_PROXY"] {
        let variables = [(name, "socks9://127.0.0.1")];
        User::new().assert_fails(&hub, &variables, &format!("{name} is not the address"));
    }
    assert!(hub.requests().is_empty());
}
