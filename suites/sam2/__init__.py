"""SAM 2.1 tiny, as an image encoder, a mask decoder and the tables of a prompt encoder."""
