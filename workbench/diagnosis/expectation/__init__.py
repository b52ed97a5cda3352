"""Why a reply is not what the user expects."""
