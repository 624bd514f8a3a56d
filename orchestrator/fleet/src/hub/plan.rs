//! Deciding what to download, and refusing what could not be loaded.

use drover_shared::folder::{self, Config};
use drover_shared::{Format, Problem, Shard, gguf};

use super::cache::{Place, Repo};
use super::client::{self, Client};
use super::listing::{Listing, RemoteFile};
use super::{Error, Hub, HubName, blocking, choose};

const CONFIG: &str = "config.json";
const SINGLE: &str = "model.safetensors";

/// What a worker reads beside the config, the tokenizer and the weights.
const COMPANIONS: [&str; 5] = [
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
];

const GGUF_START_BYTES: usize = 64 << 10;
const MAX_TEXT_BYTES: usize = 64 << 20;

/// One model's files at one commit, ready for [`Hub::pull`].
#[derive(Clone, Debug)]
pub struct Plan {
    /// With the quantization that was chosen.
    pub name: HubName,
    pub format: Format,
    pub architecture: Option<String>,
    pub total_bytes: u64,
    /// Already on disk, in whole files or partial ones.
    pub present_bytes: u64,
    pub(super) repo: Repo,
    pub(super) commit: String,
    /// The file without which the model cannot look complete comes last.
    pub(super) places: Vec<Place>,
}

impl Hub {
    /// Asks the hub what `name` means today. Writes nothing.
    pub async fn plan(&self, name: &HubName) -> Result<Plan, Error> {
        let (cache, wanted) = (self.cache.clone(), name.clone());
        let repo = blocking(move || Ok(cache.repo(&wanted))).await?;
        let listing = Listing::fetch(&self.client, name.repo()).await?;
        let remote = Remote { client: &self.client, repo: name.repo(), listing: &listing };
        let choice = remote.choose(name.quant()).await?;
        choice.files.iter().try_for_each(|file| file.check_hash())?;

        let places = choice.files.iter().map(|file| repo.place(&listing.commit, file)).collect();
        let mut plan = Plan {
            name: repo.name.with_quant(choice.tag.as_deref()),
            format: choice.format,
            architecture: choice.architecture,
            total_bytes: choice.files.iter().map(|file| file.size).fold(0, u64::saturating_add),
            present_bytes: 0,
            repo,
            commit: listing.commit.clone(),
            places,
        };
        blocking(move || {
            plan.present_bytes = plan.places.iter().map(Place::present_bytes).fold(0, u64::saturating_add);
            Ok(plan)
        })
        .await
    }
}

struct Choice<'a> {
    tag: Option<String>,
    format: Format,
    architecture: Option<String>,
    files: Vec<&'a RemoteFile>,
}

struct Remote<'a> {
    client: &'a Client,
    repo: &'a str,
    listing: &'a Listing,
}

impl<'a> Remote<'a> {
    async fn choose(&self, quant: Option<&str>) -> Result<Choice<'a>, Error> {
        let variants = choose::variants(self.paths());
        let has = |path| self.listing.files.contains_key(path);
        let has_weights = self.safetensors().next().is_some();
        if quant.is_none() && has_weights && has(CONFIG) {
            return self.transformers().await;
        }
        if quant.is_some() || !variants.is_empty() {
            return self.gguf(choose::pick(self.repo, &variants, quant)?).await;
        }
        Err(self.unusable(if has(folder::ADAPTER_CONFIG) {
            Problem::Adapter { base: None }
        } else if has_weights {
            Problem::Lacks(CONFIG)
        } else if self.paths().any(|path| path.starts_with("pytorch_model") || path.ends_with(".pth")) {
            Problem::PyTorch
        } else {
            Problem::NotAModel("it holds no GGUF or safetensors files".into())
        }))
    }

    async fn gguf(&self, variant: &choose::Variant) -> Result<Choice<'a>, Error> {
        let mut files = self.shards(&variant.paths())?;
        let projector = gguf::choose_projector(&variant.path, &Vec::from_iter(self.paths()));
        files.extend(projector.and_then(|path| self.listing.files.get(path)));
        files.rotate_left(1);
        let start = self.start_of(&variant.path, GGUF_START_BYTES).await?;
        let architecture = gguf::architecture(&start);
        Ok(Choice { tag: Some(variant.tag.clone()), format: Format::Gguf, architecture, files })
    }

    async fn transformers(&self) -> Result<Choice<'a>, Error> {
        let config = Config::parse(&self.text_of(CONFIG).await?).map_err(|problem| self.unusable(problem))?;
        let needed = |path| self.listing.files.get(path).ok_or_else(|| self.unusable(Problem::Lacks(path)));
        let is_companion = |path: &str| {
            COMPANIONS.contains(&path)
                || folder::PROCESSOR_FILES.contains(&path)
                || folder::Embedding::reads(path)
                || path.starts_with("additional_chat_templates/")
        };

        let mut files: Vec<_> = self.listing.files.values().filter(|file| is_companion(&file.path)).collect();
        files.push(needed(folder::TOKENIZER)?);
        // The same order of preference as when the folder is opened.
        let weights: Vec<String> = if needed(SINGLE).is_ok() {
            vec![SINGLE.into()]
        } else if let Ok(index) = needed(folder::INDEX) {
            files.push(index);
            let names = folder::shards_in_index(&self.text_of(folder::INDEX).await?);
            let indexed = names.map_err(|problem| self.unusable(problem))?;
            folder::shards_to_use(indexed, &self.safetensors().collect()).into_iter().collect()
        } else if let Some(shard) = self.safetensors().find_map(Shard::parse) {
            shard.all().collect()
        } else {
            self.safetensors().map(str::to_owned).collect()
        };
        files.extend(self.shards(&weights)?);
        files.push(needed(CONFIG)?);
        Ok(Choice { tag: None, format: config.format, architecture: Some(config.architecture), files })
    }

    fn paths(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.listing.files.keys().map(String::as_str)
    }

    fn safetensors(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.paths().filter(|path| {
            path.ends_with(".safetensors") && !path.contains('/') && !path.starts_with("adapter")
        })
    }

    fn shards(&self, paths: &[String]) -> Result<Vec<&'a RemoteFile>, Error> {
        let missing = |path| Error::Unusable {
            what: format!("{path:?} in {}", self.repo),
            problem: Problem::MissingShard { count: paths.len() },
        };
        paths.iter().map(|path| self.listing.files.get(path).ok_or_else(|| missing(path))).collect()
    }

    async fn text_of(&self, path: &str) -> Result<String, Error> {
        let url = self.url(path);
        let bytes = self.client.ask(self.repo, &url, None, |body| client::body(body, MAX_TEXT_BYTES)).await?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    async fn start_of(&self, path: &str, length: usize) -> Result<Vec<u8>, Error> {
        let range = format!("bytes=0-{}", length - 1);
        self.client.ask(self.repo, &self.url(path), Some(&range), |body| client::body(body, length)).await
    }

    fn url(&self, path: &str) -> reqwest::Url {
        self.client.url(&[self.repo, "resolve", &self.listing.commit, path])
    }

    fn unusable(&self, problem: Problem) -> Error {
        Error::Unusable { what: self.repo.to_owned(), problem }
    }
}
