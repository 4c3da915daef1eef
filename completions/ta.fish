complete --keep-order --exclusive --command ta --arguments "(DESK_COMPLETE=fish ta -- (commandline --current-process --tokenize --cut-at-cursor) (commandline --current-token))"
