"""The cluster's storage, as far as it decides where pods may go. Start with `storage`.

storage       `Storage`: claims, volumes and classes, and which pods use each claim
by_topology   things that only some nodes can reach, such as free volumes and capacity
attachments   how many volumes each node has, against its limits
"""
