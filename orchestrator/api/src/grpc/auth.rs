//! Checks a call's key before its message is read.

use drover_chat::{Caller, Error, ErrorKind};
use tonic::service::Interceptor;
use tonic::{Request, Status};

use crate::Keys;
use crate::keys::Access;
use crate::status::status;

#[derive(Clone)]
pub(super) struct Authenticate(pub Keys);

impl Interceptor for Authenticate {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let header = |name| request.metadata().get(name).map(|value| value.as_bytes());
        let access = self.0.admit(header("authorization"), header("x-api-key")).map_err(status)?;
        request.extensions_mut().insert(access);
        Ok(request)
    }
}

pub(super) fn caller<T>(request: &Request<T>) -> Result<Caller, Status> {
    Ok(access(request)?.caller.clone())
}

pub(super) fn require_admin<T>(request: &Request<T>) -> Result<(), Status> {
    if access(request)?.admin {
        return Ok(());
    }
    let error = Error::new(ErrorKind::PermissionDenied, "this key may not pull, load or unload models");
    Err(status(error.hint("use one of the config's `admin_keys`")))
}

/// Fails closed on a service that was added without [`Authenticate`].
fn access<T>(request: &Request<T>) -> Result<&Access, Status> {
    let unchecked = || status(Error::new(ErrorKind::Internal, "the call's key was not checked"));
    request.extensions().get().ok_or_else(unchecked)
}
