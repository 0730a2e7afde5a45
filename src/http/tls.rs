//! TLS for a listener.

use openssl::ssl::{SslAcceptor, SslMethod, SslVerifyMode, SslVersion};
use openssl::x509::store::X509StoreBuilder;

use crate::config::worker::{ClientAuth, Https};
use crate::error::{Result, misconfigured};
use crate::stores::{self, broken};

pub fn acceptor(https: &Https) -> Result<SslAcceptor> {
    let Https { tls, client_auth } = https;
    let identity = stores::identity(&tls.keys)?;
    let identity =
        identity.ok_or_else(|| misconfigured!("{}: an https listener needs a key", tls.keys.store.source.key))?;
    let mut builder = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).map_err(broken)?;
    for (index, link) in identity.chain.into_iter().enumerate() {
        if index == 0 { builder.set_certificate(&link) } else { builder.add_extra_chain_cert(link) }.map_err(broken)?;
    }
    builder.set_private_key(&identity.key).map_err(broken)?;
    if tls.only_tls13 {
        builder.set_min_proto_version(Some(SslVersion::TLS1_3)).map_err(broken)?;
    }
    if *client_auth != ClientAuth::None {
        // The system's authorities would let in anyone with a public certificate.
        let missing = || misconfigured!("{}: is required to check clients' certificates", tls.trust.source.key);
        let mut trusted = X509StoreBuilder::new().map_err(broken)?;
        for authority in stores::certificates(&tls.trust)?.ok_or_else(missing)? {
            builder.add_client_ca(&authority).and_then(|()| trusted.add_cert(authority)).map_err(broken)?;
        }
        builder.set_verify_cert_store(trusted.build()).map_err(broken)?;
        builder.set_session_id_context(b"pgwake").map_err(broken)?;
        let insists =
            if https.requires_certificate() { SslVerifyMode::FAIL_IF_NO_PEER_CERT } else { SslVerifyMode::NONE };
        builder.set_verify(SslVerifyMode::PEER | insists);
    }
    Ok(builder.build())
}
