AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: node-drainer drains a Kubernetes node before AWS takes its instance away. One stack serves one cluster.

Metadata:
  AWS::CloudFormation::Interface:
    ParameterGroups:
      - Label: {default: Cluster}
        Parameters: [ClusterName, ClusterEndpoint, ClusterCA, CreateAccessEntry, SubnetIds, SecurityGroupIds]
      - Label: {default: Draining}
        Parameters: [HookNames, RequiredTag, UnknownSchema, DryRun, AllowReplacement, QueueArn, ReservedConcurrency]
      - Label: {default: Role}
        Parameters: [PermissionsBoundaryArn, RolePath, ExistingRoleArn]
      - Label: {default: Monitoring}
        Parameters: [AlarmTopicArn, LowPriorityAlarmTopicArn, ChatWebhookUrl, ChatEvents, Tracing, LogRetentionDays]

Parameters:
  ClusterName:
    Type: String
    Description: The EKS cluster's name or, for kOps, the IAM authenticator's cluster id.
    AllowedPattern: "[0-9A-Za-z][0-9A-Za-z._-]*"
    MaxLength: 100
    ConstraintDescription: must be a name (not an ARN) of up to 100 letters, digits, dots, hyphens and underscores
  ClusterEndpoint:
    Type: String
    Default: ""
    Description: For kOps, the API server's URL. Empty asks EKS for it.
    AllowedPattern: '(https://\S+)?'
    ConstraintDescription: must be empty or an https:// URL
  ClusterCA:
    Type: String
    Default: ""
    Description: For kOps, the API server's CA as base64, like certificate-authority-data in a kubeconfig.
    AllowedPattern: "[0-9A-Za-z+/=]*"
    ConstraintDescription: must be empty or base64 on one line
  CreateAccessEntry:
    Type: String
    Default: auto
    Description: >-
      Map the function's role to the Kubernetes group node-drainer with an EKS access entry. auto does so unless
      ClusterEndpoint is given. Choose false for a cluster that uses only aws-auth.
    AllowedValues: [auto, "true", "false"]
  SubnetIds:
    Type: String
    Default: ""
    Description: >-
      For a private API server, comma-separated subnets to run in. They need NAT, or interface endpoints for Auto
      Scaling, EC2, EKS, Elastic Load Balancing and EventBridge.
    AllowedPattern: "(subnet-[0-9a-f]+(,subnet-[0-9a-f]+)*)?"
    ConstraintDescription: must be empty or subnet ids with commas and no spaces between them
  SecurityGroupIds:
    Type: String
    Default: ""
    Description: With SubnetIds, comma-separated security groups that may reach the API server.
    AllowedPattern: "(sg-[0-9a-f]+(,sg-[0-9a-f]+)*)?"
    ConstraintDescription: must be empty or security group ids with commas and no spaces between them
  HookNames:
    Type: String
    Default: node-drainer*
    Description: Comma-separated patterns for the names of the lifecycle hooks to answer.
  RequiredTag:
    Type: String
    Default: ""
    Description: Touch only instances that have this tag key, whatever its value.
  UnknownSchema:
    Type: String
    Default: warn
    Description: For an event of an unknown version, warn reads it as the newest known one and reject fails it.
    AllowedValues: [warn, reject]
  DryRun:
    Type: String
    Default: "false"
    Description: Only log what would be done. The role loses its writing rights, and QueueArn is not read.
    AllowedValues: ["true", "false"]
  AllowReplacement:
    Type: String
    Default: "false"
    Description: Permit NodeCycle, and let the role terminate instances in the cluster's Auto Scaling groups.
    AllowedValues: ["true", "false"]
  QueueArn:
    Type: String
    Default: ""
    Description: >-
      An existing SQS queue to take events from as well. Its visibility timeout must be at least 150 seconds, and a
      customer managed key on it must let the function's role decrypt.
    AllowedPattern: '(arn:[a-z-]+:sqs:[a-z0-9-]+:\d{12}:[\w.-]+)?'
    ConstraintDescription: must be empty or a queue's ARN (not its URL)
  ReservedConcurrency:
    Type: String
    Default: ""
    Description: >-
      Invocations to set aside for the function, which is also its limit. Allow four for each node that may drain at
      once, two for each that waits on a launch hook, and one for the sweep. Empty shares the account's pool.
    AllowedPattern: "([1-9][0-9]*)?"
    ConstraintDescription: must be empty or a whole number above 0
  PermissionsBoundaryArn:
    Type: String
    Default: ""
    Description: A managed policy to set as the permissions boundary of each role that the stack makes.
    AllowedPattern: '(arn:[a-z-]+:iam::(\d{12}|aws):policy/\S+)?'
    ConstraintDescription: must be empty or a managed policy's ARN
  RolePath:
    Type: String
    Default: ""
    Description: The path of each role and managed policy that the stack makes, such as /platform/.
    AllowedPattern: '(/([\w.,+@=-]+/)*)?'
    ConstraintDescription: must be empty or begin and end with a slash, as /platform/ does
  ExistingRoleArn:
    Type: String
    Default: ""
    Description: A role of your own for the function. The stack grants it nothing, so it must have the rights already.
    AllowedPattern: '(arn:[a-z-]+:iam::\d{12}:role/\S+)?'
    ConstraintDescription: must be empty or a role's ARN
  AlarmTopicArn:
    Type: String
    Default: ""
    Description: An SNS topic to tell when an alarm starts or ends.
    AllowedPattern: '(arn:[a-z-]+:sns:[a-z0-9-]+:\d{12}:[\w-]+)?'
    ConstraintDescription: must be empty or an SNS topic's ARN
  LowPriorityAlarmTopicArn:
    Type: String
    Default: ""
    Description: >-
      An SNS topic for the alarms that can wait for the morning, so that AlarmTopicArn gets only those that should wake
      someone. Empty sends them all to AlarmTopicArn.
    AllowedPattern: '(arn:[a-z-]+:sns:[a-z0-9-]+:\d{12}:[\w-]+)?'
    ConstraintDescription: must be empty or an SNS topic's ARN
  ChatWebhookUrl:
    Type: String
    Default: ""
    NoEcho: true
    Description: >-
      An incoming webhook that takes JSON with a text field, as Slack's does. It needs a Region that has EventBridge
      API destinations.
    AllowedPattern: '(https://\S+)?'
    ConstraintDescription: must be empty or an https:// URL
  ChatEvents:
    Type: CommaDelimitedList
    Default: Drain Blocked,forced
    Description: What goes to the chat. Each item is a kind of event, or one outcome of Drain Finished.
    AllowedValues:
      [Drain Started, Drain Blocked, Drain Finished, Cycle Finished, drained, forced, abandoned, released, restored]
  Tracing:
    Type: String
    Default: "false"
    Description: Send traces to X-Ray.
    AllowedValues: ["true", "false"]
  LogRetentionDays:
    Type: Number
    Default: 30
    Description: How long the function's logs are kept.
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653]

Rules:
  EndpointAndCA:
    Assertions:
      - AssertDescription: Give both ClusterEndpoint and ClusterCA, or neither.
        Assert: !Or
          - !And [!Equals [!Ref ClusterEndpoint, ""], !Equals [!Ref ClusterCA, ""]]
          - !And [!Not [!Equals [!Ref ClusterEndpoint, ""]], !Not [!Equals [!Ref ClusterCA, ""]]]
  SubnetsAndSecurityGroups:
    Assertions:
      - AssertDescription: Give both SubnetIds and SecurityGroupIds, or neither.
        Assert: !Or
          - !And [!Equals [!Ref SubnetIds, ""], !Equals [!Ref SecurityGroupIds, ""]]
          - !And [!Not [!Equals [!Ref SubnetIds, ""]], !Not [!Equals [!Ref SecurityGroupIds, ""]]]
  ChatInThisRegion:
    Assertions:
      - AssertDescription: >-
          Leave ChatWebhookUrl empty, since CloudFormation has no EventBridge API destinations in this Region.
          AlarmTopicArn still tells you of forced and held drains.
        Assert: !Or
          - !Equals [!Ref ChatWebhookUrl, ""]
          - !Not
            - !Contains
              - - ap-east-2
                - ap-southeast-5
                - ap-southeast-6
                - ca-west-1
                - il-central-1
                - mx-central-1
                - us-gov-east-1
                - us-gov-west-1
              - !Ref AWS::Region

Conditions:
  MakesRole: !Equals [!Ref ExistingRoleArn, ""]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundaryArn, ""]]
  HasRolePath: !Not [!Equals [!Ref RolePath, ""]]
  HasQueue: !Not [!Equals [!Ref QueueArn, ""]]
  HasReservation: !Not [!Equals [!Ref ReservedConcurrency, ""]]
  HasAlarmTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]
  HasLowPriorityTopic: !Not [!Equals [!Ref LowPriorityAlarmTopicArn, ""]]
  HasChat: !Not [!Equals [!Ref ChatWebhookUrl, ""]]
  HasAccessEntry: !Or
    - !Equals [!Ref CreateAccessEntry, "true"]
    - !And [!Equals [!Ref CreateAccessEntry, auto], !Equals [!Ref ClusterEndpoint, ""]]
  InVpc: !And [!Not [!Equals [!Ref SubnetIds, ""]], !Not [!Equals [!Ref SecurityGroupIds, ""]]]
  Traces: !Equals [!Ref Tracing, "true"]
  Writes: !Equals [!Ref DryRun, "false"]
  PlansCycles: !Equals [!Ref AllowReplacement, "true"]
  GrantsHooks: !And [!Condition MakesRole, !Condition Writes]
  GrantsReplacement: !And [!Condition GrantsHooks, !Condition PlansCycles]
  # Lambda deletes what it reads, so a dry run would take messages from the drainer that it shadows.
  ReadsQueue: !And [!Condition HasQueue, !Condition Writes]

Resources:
  Function:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: makefile
      # One makefile compiles the function and its layer, so both get the same kind of bytecode.
      ContextPath: layers/dependencies
    Properties:
      FunctionName: !Ref AWS::StackName
      Description: !Sub Drains the nodes of ${ClusterName} before AWS takes their instances away
      CodeUri: src
      Handler: node_drainer.handler.lambda_handler
      Runtime: python3.13
      Architectures: [arm64]
      # It needs under 128 MB, but memory buys CPU. With half of this, a cold start takes twice as long.
      MemorySize: 1024
      Timeout: 150
      Layers: [!Ref Dependencies]
      Role: !If [MakesRole, !GetAtt Role.Arn, !Ref ExistingRoleArn]
      ReservedConcurrentExecutions: !If [HasReservation, !Ref ReservedConcurrency, !Ref AWS::NoValue]
      Tracing: !If [Traces, Active, PassThrough]
      LoggingConfig:
        LogGroup: !Ref LogGroup
      VpcConfig: !If
        - InVpc
        - SubnetIds: !Split [",", !Ref SubnetIds]
          SecurityGroupIds: !Split [",", !Ref SecurityGroupIds]
        - !Ref AWS::NoValue
      # Lambda's own queue keeps its six hours, since its age limit would hold for every kind of event and a Health
      # notice is still of use by then. A resume that grows old there, or is retried, is dropped by the function.
      DeadLetterQueue:
        Type: SQS
        TargetArn: !GetAtt DeadLetterQueue.Arn
      Environment:
        Variables:
          CLUSTER_NAME: !Ref ClusterName
          CLUSTER_ENDPOINT: !Ref ClusterEndpoint
          CLUSTER_CA: !Ref ClusterCA
          HOOK_NAMES: !Ref HookNames
          REQUIRED_TAG: !Ref RequiredTag
          UNKNOWN_SCHEMA: !Ref UnknownSchema
          DRY_RUN: !Ref DryRun
          ALLOW_REPLACEMENT: !Ref AllowReplacement
          QUEUE_ARN: !Ref QueueArn
          ROLE_ARN: !If [MakesRole, !GetAtt Role.Arn, !Ref ExistingRoleArn]
          # `make generate` writes this.
          STACK_VERSION: "0.2.0"
          POWERTOOLS_TRACE_DISABLED: !If [Traces, "false", "true"]
          # With a heap for each thread, a warm function would grow with every drain.
          MALLOC_ARENA_MAX: "1"
      # No pattern names the envelope's version: a new one must reach the function, where UnknownSchema decides.
      Events:
        Lifecycle:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.autoscaling]
              detail-type: [EC2 Instance-terminate Lifecycle Action, EC2 Instance-launch Lifecycle Action]
            DeadLetterConfig: {Arn: !GetAtt DeadLetterQueue.Arn}
        Interruption:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.ec2]
              detail-type:
                - EC2 Spot Instance Interruption Warning
                - EC2 Capacity Reservation Instance Interruption Warning
                - EC2 Instance Rebalance Recommendation
            DeadLetterConfig: {Arn: !GetAtt DeadLetterQueue.Arn}
        StateChange:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.ec2]
              detail-type: [EC2 Instance State-change Notification]
              detail:
                # pending and running take the out-of-service taint off without waiting for a sweep.
                state: [stopping, stopped, shutting-down, terminated, pending, running]
            DeadLetterConfig: {Arn: !GetAtt DeadLetterQueue.Arn}
        Health:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.health]
              detail-type: [AWS Health Event]
              detail:
                service: [EC2]
                eventTypeCategory: [scheduledChange]
            DeadLetterConfig: {Arn: !GetAtt DeadLetterQueue.Arn}
        # The next sweep replaces a sweep or a resume, so neither is worth delivering late or dead-lettering.
        Sweep:
          Type: Schedule
          Properties:
            Schedule: rate(1 minute)
            RetryPolicy: {MaximumEventAgeInSeconds: 60}
        Resume:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [node-drainer]
              detail-type: [Drain Resume]
              detail:
                cluster: [!Ref ClusterName]
            RetryPolicy: {MaximumEventAgeInSeconds: 60}

  Dependencies:
    Type: AWS::Serverless::LayerVersion
    Metadata:
      BuildMethod: makefile
      BuildArchitecture: arm64
    Properties:
      LayerName: !Sub ${AWS::StackName}-dependencies
      ContentUri: layers/dependencies
      CompatibleRuntimes: [python3.13]
      CompatibleArchitectures: [arm64]
      RetentionPolicy: Delete

  QueueMapping:
    Type: AWS::Lambda::EventSourceMapping
    Condition: ReadsQueue
    Properties:
      FunctionName: !Ref Function
      EventSourceArn: !Ref QueueArn
      BatchSize: 10
      FunctionResponseTypes: [ReportBatchItemFailures]

  LogGroup:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}
      RetentionInDays: !Ref LogRetentionDays

  DeadLetterQueue:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  DeadLetterQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref DeadLetterQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt DeadLetterQueue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn:
                  - !GetAtt FunctionLifecycle.Arn
                  - !GetAtt FunctionInterruption.Arn
                  - !GetAtt FunctionStateChange.Arn
                  - !GetAtt FunctionHealth.Arn
                  - !If [HasChat, !GetAtt ChatRule.Arn, !Ref AWS::NoValue]

  # A new name or path replaces the role and breaks its entry in aws-auth, so neither is set unless it is given.
  Role:
    Type: AWS::IAM::Role
    Condition: MakesRole
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: lambda.amazonaws.com}
            Action: sts:AssumeRole
      ManagedPolicyArns:
        - !If [GrantsHooks, !Ref HookPolicy, !Ref AWS::NoValue]
        - !If [GrantsReplacement, !Ref ReplacementPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: drain
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: FindTheCluster
                Effect: Allow
                Action: [eks:DescribeCluster, eks:DescribeAccessEntry]
                Resource:
                  - !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}
                  - !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:access-entry/${ClusterName}/*
              # IAM cannot limit these to a resource.
              - Sid: CheckTheEvidence
                Effect: Allow
                Action:
                  - autoscaling:DescribeAutoScalingGroups
                  - autoscaling:DescribeAutoScalingInstances
                  - autoscaling:DescribeLifecycleHooks
                  - autoscaling:DescribeWarmPool
                  - ec2:DescribeInstanceStatus
                  - ec2:DescribeInstances
                  - ec2:DescribeSpotInstanceRequests
                  - elasticloadbalancing:DescribeInstanceHealth
                  - elasticloadbalancing:DescribeLoadBalancers
                  - elasticloadbalancing:DescribeTags
                  - elasticloadbalancing:DescribeTargetGroups
                  - elasticloadbalancing:DescribeTargetHealth
                  - lambda:GetAccountSettings
                Resource: "*"
              - !If
                - HasQueue
                - Sid: CheckTheQueue
                  Effect: Allow
                  Action: [sqs:GetQueueAttributes, sqs:GetQueueUrl]
                  Resource: !Ref QueueArn
                - !Ref AWS::NoValue
              - !If
                - Writes
                - Sid: Publish
                  Effect: Allow
                  Action: [events:PutEvents]
                  Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
                  Condition:
                    StringEquals: {events:source: node-drainer}
                - !Ref AWS::NoValue
              - !If
                - PlansCycles
                - Sid: PlanCycles
                  Effect: Allow
                  Action: [autoscaling:DescribeInstanceRefreshes, ec2:DescribeLaunchTemplates]
                  Resource: "*"
                - !Ref AWS::NoValue
        - PolicyName: run-on-lambda
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Log
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt LogGroup.Arn
              - Sid: DeadLetter
                Effect: Allow
                Action: [sqs:SendMessage]
                Resource: !GetAtt DeadLetterQueue.Arn
              - !If
                - ReadsQueue
                - Sid: ReadTheQueue
                  Effect: Allow
                  Action: [sqs:ReceiveMessage, sqs:DeleteMessage]
                  Resource: !Ref QueueArn
                - !Ref AWS::NoValue
              - !If
                - Traces
                - Sid: Trace
                  Effect: Allow
                  Action: [xray:PutTraceSegments, xray:PutTelemetryRecords]
                  Resource: "*"
                - !Ref AWS::NoValue
              # Only calls from the function's code carry lambda:SourceFunctionArn, so these are for Lambda alone.
              - !If
                - InVpc
                - Sid: JoinTheVpc
                  Effect: Allow
                  Action:
                    - ec2:AssignPrivateIpAddresses
                    - ec2:CreateNetworkInterface
                    - ec2:DeleteNetworkInterface
                    - ec2:DescribeNetworkInterfaces
                    - ec2:DescribeSubnets
                    - ec2:UnassignPrivateIpAddresses
                  Resource: "*"
                  Condition:
                    "Null": {lambda:SourceFunctionArn: "true"}
                - !Ref AWS::NoValue

  # These two are text because the cluster's name is part of a condition's key, where no function can go.
  HookPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: GrantsHooks
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      PolicyDocument: !Sub |
        {
          "Version": "2012-10-17",
          "Statement": [
            {
              "Sid": "AnswerHooks",
              "Effect": "Allow",
              "Action": ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"],
              "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*",
              "Condition": {"Null": {"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "false"}}
            }
          ]
        }

  # aws:TagKeys must be present: a DeleteTags that names no key passes ForAllValues, and deletes every tag.
  ReplacementPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: GrantsReplacement
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      PolicyDocument: !Sub |
        {
          "Version": "2012-10-17",
          "Statement": [
            {
              "Sid": "ReplaceInstances",
              "Effect": "Allow",
              "Action": [
                "autoscaling:EnterStandby",
                "autoscaling:ExitStandby",
                "autoscaling:TerminateInstanceInAutoScalingGroup"
              ],
              "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*",
              "Condition": {"Null": {"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "false"}}
            },
            {
              "Sid": "MarkInstances",
              "Effect": "Allow",
              "Action": ["ec2:CreateTags", "ec2:DeleteTags"],
              "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*",
              "Condition": {
                "Null": {"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "false", "aws:TagKeys": "false"},
                "ForAllValues:StringLike": {"aws:TagKeys": ["node-drainer.io/*"]}
              }
            }
          ]
        }

  AccessEntry:
    Type: AWS::EKS::AccessEntry
    Condition: HasAccessEntry
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !If [MakesRole, !GetAtt Role.Arn, !Ref ExistingRoleArn]
      KubernetesGroups: [node-drainer]

  # CloudFormation may refuse a template that names a type which the Region lacks, even under a false condition. So
  # the API destination is in a template of its own.
  ChatStack:
    Type: AWS::CloudFormation::Stack
    Condition: HasChat
    Metadata:
      # sam deploy uploads the file and puts its URL here.
      cfn-lint: {config: {ignore_checks: [W3002]}}
    Properties:
      TemplateURL: deploy/chat.yaml
      Parameters:
        WebhookUrl: !Ref ChatWebhookUrl

  ChatRole:
    Type: AWS::IAM::Role
    Condition: HasChat
    Properties:
      Path: !If [HasRolePath, !Ref RolePath, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sts:AssumeRole
      Policies:
        - PolicyName: chat
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: events:InvokeApiDestination
                Resource: [!GetAtt ChatStack.Outputs.DestinationArn, !GetAtt ChatStack.Outputs.DestinationArnForPolicy]

  ChatRule:
    Type: AWS::Events::Rule
    Condition: HasChat
    Properties:
      EventPattern:
        source: [node-drainer]
        $or:
          - detail-type: !Ref ChatEvents
            detail:
              cluster: [!Ref ClusterName]
          - detail-type: [Drain Finished]
            detail:
              cluster: [!Ref ClusterName]
              outcome: !Ref ChatEvents
      Targets:
        - Id: chat
          Arn: !GetAtt ChatStack.Outputs.DestinationArn
          RoleArn: !GetAtt ChatRole.Arn
          # The function supplies the whole body, because an input transformer does not escape what it inserts.
          InputPath: $.detail.chat
          RetryPolicy: {MaximumEventAgeInSeconds: 3600}
          DeadLetterConfig: {Arn: !GetAtt DeadLetterQueue.Arn}

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-dead-letters
      AlarmDescription: !Sub >-
        Low priority: An event failed for good. Sweeps find most lost events, but its node may have gone with its pods
        still on it. Run `node-drainer doctor --function ${AWS::StackName}`, then read and purge the dead-letter queue.
        Runbook: docs/runbook.md#dead-letters
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt DeadLetterQueue.QueueName}]
      Statistic: Maximum
      Period: 300
      DatapointsToAlarm: 1
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If
        - HasLowPriorityTopic
        - [!Ref LowPriorityAlarmTopicArn]
        - !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If
        - HasLowPriorityTopic
        - [!Ref LowPriorityAlarmTopicArn]
        - !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  ErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-errors
      AlarmDescription: !Sub >-
        Urgent: The function keeps failing, so AWS may take nodes with their pods still on them. Run `node-drainer
        doctor --function ${AWS::StackName}`. Runbook: docs/runbook.md#errors
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref Function}]
      Statistic: Sum
      Period: 60
      DatapointsToAlarm: 3
      EvaluationPeriods: 5
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  ThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-throttles
      AlarmDescription: !Sub >-
        Low priority: Lambda refused to run the function and will try again, so a drain may have started late. The
        event-age alarm says when pods are at risk. Run `node-drainer doctor --function ${AWS::StackName}`. Runbook:
        docs/runbook.md#throttles
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions: [{Name: FunctionName, Value: !Ref Function}]
      Statistic: Sum
      Period: 60
      DatapointsToAlarm: 1
      EvaluationPeriods: 5
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If
        - HasLowPriorityTopic
        - [!Ref LowPriorityAlarmTopicArn]
        - !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If
        - HasLowPriorityTopic
        - [!Ref LowPriorityAlarmTopicArn]
        - !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  EventAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-event-age
      AlarmDescription: !Sub >-
        Urgent: Events wait over 30 seconds to run, and a Spot warning gives only 120, so pods may be stopped before
        their replacements are ready. Run `node-drainer doctor --function ${AWS::StackName}`. Runbook:
        docs/runbook.md#event-age
      Namespace: AWS/Lambda
      MetricName: AsyncEventAge
      Dimensions: [{Name: FunctionName, Value: !Ref Function}]
      Statistic: Maximum
      Period: 60
      DatapointsToAlarm: 2
      EvaluationPeriods: 5
      ComparisonOperator: GreaterThanThreshold
      Threshold: 30000
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  MissingSweepAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-missing-sweep
      AlarmDescription: !Sub >-
        Urgent: No sweep has finished for five minutes. Long drains have stalled and their hooks will run out, so AWS
        will take those nodes with their pods still on them. Run `node-drainer doctor --function ${AWS::StackName}`.
        Runbook: docs/runbook.md#missing-sweep
      Namespace: NodeDrainer
      MetricName: Sweeps
      Dimensions: [{Name: service, Value: node-drainer}, {Name: cluster, Value: !Ref ClusterName}]
      Statistic: Sum
      Period: 60
      DatapointsToAlarm: 5
      EvaluationPeriods: 5
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      # Without this, a new alarm would take the minutes before the stack existed for missed sweeps.
      WarmUpConfiguration: {WarmUpPeriodDurationInMinutes: 15}
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  SweepErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-sweep-errors
      AlarmDescription: !Sub >-
        Low priority: The sweep keeps skipping a group, node or cycle. Other drains go on, but pods on what it skips are
        not protected against a lost event or a stalled drain. Run `node-drainer doctor --function ${AWS::StackName}`.
        Runbook: docs/runbook.md#sweep-errors
      Namespace: NodeDrainer
      MetricName: SweepErrors
      Dimensions: [{Name: service, Value: node-drainer}, {Name: cluster, Value: !Ref ClusterName}]
      Statistic: Sum
      Period: 60
      DatapointsToAlarm: 8
      EvaluationPeriods: 10
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If
        - HasLowPriorityTopic
        - [!Ref LowPriorityAlarmTopicArn]
        - !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If
        - HasLowPriorityTopic
        - [!Ref LowPriorityAlarmTopicArn]
        - !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  ForcedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-forced
      AlarmDescription: !Sub >-
        Low priority: A drain was forced, so pods may have been deleted past their budgets or with a shorter grace
        period. The below-minimum alarm says whether an application fell short. Run `node-drainer history --function
        ${AWS::StackName}`. Runbook: docs/runbook.md#forced
      Namespace: NodeDrainer
      MetricName: Forced
      Dimensions: [{Name: service, Value: node-drainer}, {Name: cluster, Value: !Ref ClusterName}]
      Statistic: Sum
      Period: 60
      DatapointsToAlarm: 1
      EvaluationPeriods: 5
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If
        - HasLowPriorityTopic
        - [!Ref LowPriorityAlarmTopicArn]
        - !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If
        - HasLowPriorityTopic
        - [!Ref LowPriorityAlarmTopicArn]
        - !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  HeldAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-held
      AlarmDescription: >-
        Urgent: Nothing has moved in a drain for a whole timeout. Its pods are still running, but they will be removed
        when AWS's time runs out unless someone clears the way. Run `node-drainer status`. Runbook: docs/runbook.md#held
      Namespace: NodeDrainer
      MetricName: Held
      Dimensions: [{Name: service, Value: node-drainer}, {Name: cluster, Value: !Ref ClusterName}]
      Statistic: Sum
      Period: 60
      DatapointsToAlarm: 1
      EvaluationPeriods: 5
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  BelowMinimumAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-below-minimum
      AlarmDescription: !Sub >-
        Urgent: A drain left an application with fewer available pods than its minimum, and it may still be degraded or
        down. Run `node-drainer history --function ${AWS::StackName}`. Runbook: docs/runbook.md#below-minimum
      Namespace: NodeDrainer
      MetricName: BelowMinimum
      Dimensions: [{Name: service, Value: node-drainer}, {Name: cluster, Value: !Ref ClusterName}]
      Statistic: Sum
      Period: 60
      DatapointsToAlarm: 1
      EvaluationPeriods: 5
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  FoundByPollAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-found-by-poll
      AlarmDescription: !Sub >-
        Low priority: A sweep found an interruption that no event announced. While events are lost, pods on a Spot node
        get up to a minute less to move. Run `node-drainer doctor --function ${AWS::StackName}`. Runbook:
        docs/runbook.md#found-by-poll
      Namespace: NodeDrainer
      MetricName: FoundByPoll
      Dimensions: [{Name: service, Value: node-drainer}, {Name: cluster, Value: !Ref ClusterName}]
      Statistic: Sum
      Period: 60
      DatapointsToAlarm: 1
      EvaluationPeriods: 5
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If
        - HasLowPriorityTopic
        - [!Ref LowPriorityAlarmTopicArn]
        - !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If
        - HasLowPriorityTopic
        - [!Ref LowPriorityAlarmTopicArn]
        - !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  # The first and the last period may be only touched, so it takes 50 to be sure of four hours.
  PausedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-paused
      AlarmDescription: >-
        Low priority: The cluster has been paused for over four hours. Pods stay where they are, and have less time to
        move before AWS takes their nodes. Run `node-drainer status`. Runbook: docs/runbook.md#paused
      Namespace: NodeDrainer
      MetricName: Paused
      Dimensions: [{Name: service, Value: node-drainer}, {Name: cluster, Value: !Ref ClusterName}]
      Statistic: Sum
      Period: 300
      DatapointsToAlarm: 50
      EvaluationPeriods: 50
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If
        - HasLowPriorityTopic
        - [!Ref LowPriorityAlarmTopicArn]
        - !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If
        - HasLowPriorityTopic
        - [!Ref LowPriorityAlarmTopicArn]
        - !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      # Dashboards are global to an account.
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region}
      DashboardBody: !Sub |
        {"widgets": [
          {"type": "alarm", "width": 24, "height": 3, "properties": {"title": "Alarms", "alarms": [
            "${DeadLettersAlarm.Arn}", "${ErrorsAlarm.Arn}", "${ThrottlesAlarm.Arn}", "${EventAgeAlarm.Arn}",
            "${MissingSweepAlarm.Arn}", "${SweepErrorsAlarm.Arn}", "${ForcedAlarm.Arn}", "${HeldAlarm.Arn}",
            "${BelowMinimumAlarm.Arn}", "${FoundByPollAlarm.Arn}", "${PausedAlarm.Arn}"]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Outcomes", "region": "${AWS::Region}", "period": 60, "stat": "Sum", "metrics": [
              ["NodeDrainer", "Drained", "service", "node-drainer", "cluster", "${ClusterName}"],
              ["NodeDrainer", "Forced", "service", "node-drainer", "cluster", "${ClusterName}"],
              ["NodeDrainer", "Abandoned", "service", "node-drainer", "cluster", "${ClusterName}"],
              ["NodeDrainer", "Released", "service", "node-drainer", "cluster", "${ClusterName}"],
              ["NodeDrainer", "Restored", "service", "node-drainer", "cluster", "${ClusterName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Slowest cordon and drain", "region": "${AWS::Region}", "period": 60, "stat": "Maximum", "metrics": [
              ["NodeDrainer", "TimeToCordon", "service", "node-drainer", "cluster", "${ClusterName}"],
              ["NodeDrainer", "TimeToDrain", "service", "node-drainer", "cluster", "${ClusterName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Blocked, held and paused", "region": "${AWS::Region}", "period": 60, "stat": "Sum", "metrics": [
              ["NodeDrainer", "Blocked", "service", "node-drainer", "cluster", "${ClusterName}"],
              ["NodeDrainer", "Held", "service", "node-drainer", "cluster", "${ClusterName}"],
              ["NodeDrainer", "Paused", "service", "node-drainer", "cluster", "${ClusterName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Pods, and workloads below their minimum",
            "region": "${AWS::Region}", "period": 60, "stat": "Sum", "metrics": [
              ["NodeDrainer", "PodsEvicted", "service", "node-drainer", "cluster", "${ClusterName}"],
              ["NodeDrainer", "PodsForced", "service", "node-drainer", "cluster", "${ClusterName}"],
              ["NodeDrainer", "BelowMinimum", "service", "node-drainer", "cluster", "${ClusterName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Sweeps and event delivery", "region": "${AWS::Region}", "period": 60, "stat": "Sum", "metrics": [
              ["NodeDrainer", "Sweeps", "service", "node-drainer", "cluster", "${ClusterName}"],
              ["NodeDrainer", "SweepErrors", "service", "node-drainer", "cluster", "${ClusterName}"],
              ["NodeDrainer", "FoundByPoll", "service", "node-drainer", "cluster", "${ClusterName}"],
              ["NodeDrainer", "UnknownSchema", "service", "node-drainer", "cluster", "${ClusterName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Cycles", "region": "${AWS::Region}", "period": 60, "stat": "Sum", "metrics": [
              ["NodeDrainer", "CyclesSucceeded", "service", "node-drainer", "cluster", "${ClusterName}"],
              ["NodeDrainer", "CyclesFailed", "service", "node-drainer", "cluster", "${ClusterName}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Invocations", "region": "${AWS::Region}", "period": 60, "stat": "Sum", "metrics": [
              ["AWS/Lambda", "Invocations", "FunctionName", "${Function}"],
              ["AWS/Lambda", "Errors", "FunctionName", "${Function}"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${Function}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Longest wait and run", "region": "${AWS::Region}", "period": 60, "stat": "Maximum", "metrics": [
              ["AWS/Lambda", "AsyncEventAge", "FunctionName", "${Function}"],
              ["AWS/Lambda", "Duration", "FunctionName", "${Function}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Concurrency", "region": "${AWS::Region}", "period": 60, "stat": "Maximum", "metrics": [
              ["AWS/Lambda", "ConcurrentExecutions", "FunctionName", "${Function}"]]}}
        ]}

Outputs:
  FunctionName:
    Description: For node-drainer doctor --function.
    Value: !Ref Function
  FunctionArn:
    Value: !GetAtt Function.Arn
  RoleArn:
    Description: Without an access entry, map this role to the Kubernetes group node-drainer.
    Value: !If [MakesRole, !GetAtt Role.Arn, !Ref ExistingRoleArn]
  LogGroupName:
    Value: !Ref LogGroup
  DeadLetterQueueUrl:
    Value: !Ref DeadLetterQueue
  DashboardName:
    Value: !Ref Dashboard
