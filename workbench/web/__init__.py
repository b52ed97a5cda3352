"""The page, and the only importer of gradio."""
