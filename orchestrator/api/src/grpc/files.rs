//! The `Files` service.

use drover_proto::v1::{self, files_server};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio_util::io::ReaderStream;
use tonic::{Request, Response, Status};

use super::auth::permit;
use super::event;
use crate::Service;
use crate::failure::failed;
use crate::status::status;

const CHUNK_BYTES: usize = 256 << 10;

pub(super) struct FilesService(pub Service);

#[tonic::async_trait]
impl files_server::Files for FilesService {
    type DownloadStream = BoxStream<'static, Result<v1::FileChunk, Status>>;

    async fn upload(&self, call: Request<v1::UploadRequest>) -> Result<Response<v1::File>, Status> {
        let (permit, v1::UploadRequest { session_id, name, content }) = (permit(&call)?, call.into_inner());
        let file = self.0.files(&permit, move |files, caller| {
            files.upload(caller, &session_id, &name, "user_data", &content)
        });
        Ok(Response::new(event::file(file.await.map_err(status)?.card)))
    }

    async fn download(
        &self,
        call: Request<v1::FileRequest>,
    ) -> Result<Response<Self::DownloadStream>, Status> {
        let (permit, id) = (permit(&call)?, call.into_inner().id);
        let (_, file) =
            self.0.files(&permit, move |files, caller| files.open(caller, &id)).await.map_err(status)?;
        let chunks = ReaderStream::with_capacity(tokio::fs::File::from_std(file), CHUNK_BYTES);
        let chunks = chunks.map_ok(|chunk| v1::FileChunk { content: chunk.into() });
        Ok(Response::new(chunks.map_err(failed).map_err(status).boxed()))
    }

    async fn list(
        &self,
        call: Request<v1::ListFilesRequest>,
    ) -> Result<Response<v1::ListFilesResponse>, Status> {
        let (permit, session) = (permit(&call)?, call.into_inner().session_id);
        let files = self.0.files(&permit, move |files, caller| Ok(files.list(caller, session.as_deref())));
        let files = files.await.map_err(status)?.into_iter().map(|file| event::file(file.card)).collect();
        Ok(Response::new(v1::ListFilesResponse { files }))
    }

    async fn delete(
        &self,
        call: Request<v1::FileRequest>,
    ) -> Result<Response<v1::DeleteFileResponse>, Status> {
        let (permit, id) = (permit(&call)?, call.into_inner().id);
        self.0.files(&permit, move |files, caller| files.delete(caller, &id)).await.map_err(status)?;
        Ok(Response::new(v1::DeleteFileResponse {}))
    }

    async fn end_session(
        &self,
        call: Request<v1::EndSessionRequest>,
    ) -> Result<Response<v1::EndSessionResponse>, Status> {
        let (permit, session) = (permit(&call)?, call.into_inner().session_id);
        let ended = self.0.files(&permit, move |files, caller| {
            files.end_session(caller, &session);
            Ok(v1::EndSessionResponse {})
        });
        ended.await.map(Response::new).map_err(status)
    }
}
