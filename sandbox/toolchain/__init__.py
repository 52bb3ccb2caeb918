"""Where a sandbox gets its interpreter and installed packages."""
