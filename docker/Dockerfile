# In a clone: docker build --file docker/Dockerfile --tag topodask .
FROM mambaorg/micromamba:2

COPY --chown=$MAMBA_USER . /opt/topodask
RUN micromamba install --yes --name base --file /opt/topodask/environment.yml && micromamba clean --all --yes

# Volumes mounted here take this owner.
USER root
RUN install --directory --owner=$MAMBA_USER /data /state
USER $MAMBA_USER

ENV TOPODASK_CACHE=/data/cache TOPODASK_STATE=/state
WORKDIR /data
CMD ["topodask", "--help"]
