# Settings of the payment gateway
service: payment-gateway
region: eu-west
port: 8443
request_timeout_seconds: 75
max_retries: 3
