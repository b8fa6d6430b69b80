"""Reading the body of a `lax.scan` loop, so that `affine_scan` can run it as linear scans."""
