export PORT=$NODEHOUSE_APP_PORT
eval {{ command }}
