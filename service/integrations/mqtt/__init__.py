"""Publishing results and events over MQTT."""
