"""Links a table's rows to their images, masks, boxes or embeddings."""
