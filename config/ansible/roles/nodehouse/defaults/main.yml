# What to set up on the host: head or agent.
nodehouse_part: head

# The file that tools/package has built.
nodehouse_package: nodehouse.deb

# The text of /etc/nodehouse/head.toml, and files to put beside it, such as certificates and passwords.
nodehouse_head_settings: ""
nodehouse_head_files: []

# Where the first head reaches the portal, to invite nodes, and the file there of an authority that it does not trust anyway.
nodehouse_url: http://127.0.0.1:7411
nodehouse_ca: ""

# Where agents reach the heads, and the rest of /etc/nodehouse/agent.toml.
nodehouse_heads: "{{ groups['nodehouse_heads'] | map('regex_replace', '$', ':7412') | list }}"
nodehouse_agent_settings: ""

# What a node joins as.
nodehouse_roles: "{{ group_names | select('match', 'nodehouse_(login|compute)$') | map('replace', 'nodehouse_', '') | list }}"
