//! Loading the TLS configuration.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

use crate::{Error, InvalidKind, Result};

pub(super) fn load_acceptor(certificates_path: &Path, key_path: &Path) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificates_path)
        .and_then(Iterator::collect)
        .map_err(|cause| make_error(certificates_path, cause))?;
    let key = PrivateKeyDer::from_pem_file(key_path).map_err(|cause| make_error(key_path, cause))?;
    let config = ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|cause| make_error(certificates_path, cause))?;
    Ok(Arc::new(config).into())
}

fn make_error(path: &Path, cause: impl Display) -> Error {
    Error::invalid(InvalidKind::Argument, format!("cannot use {}: {cause}", path.display()))
}
