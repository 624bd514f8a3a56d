pub(super) type Ledger = std::sync::atomic::AtomicU64;
