"""The repair bot. Only `selfdebug.bot.api` is public."""
