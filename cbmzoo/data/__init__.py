"""From files to cases: tables, images, downloads and splits."""
