//! The ids of the roster's records.

use copse_core::id_type;

id_type!(BotId);

/// A bot's sequence number in creation order. It orders every list and breaks every tie.
pub type Serial = u64;

id_type!(JobId);

id_type!(ReorgId);

id_type!(RunId);
