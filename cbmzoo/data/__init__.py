"""From files to cases: tables, images, downloads, splits and the audit."""
